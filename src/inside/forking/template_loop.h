#pragma once

#include <sys/types.h>

#include <string_view>

#include "inside/forking/confinement.h"

namespace sandboxd::runner {

// Forks once for each cell, and tells the supervisor how each child ended. Returns only in a child, which is
// then confined, and gives whether its cell has been used. The template itself ends with its realm.
bool serve_cells(std::string_view filter, pid_t (*fork_interpreter)(), const Identity& identity = {});

}  // namespace sandboxd::runner
