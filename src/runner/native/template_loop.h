#pragma once

#include <sys/types.h>

#include <string_view>

namespace sandboxd::runner {

// Forks once for each cell, and tells the supervisor how each child ended. Returns only in a child, which is
// then confined. The template itself ends with its realm.
void serve_cells(std::string_view filter, pid_t (*fork_interpreter)());

}  // namespace sandboxd::runner
