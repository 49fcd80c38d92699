#pragma once

#include <string_view>

#include "base/sys/fd.h"
#include "wire/realm.h"

// The steps in which a writable cell differs: it has a range of users, and no interpreter to start from.
namespace sandboxd {

// In place of a template. Each fork is confined, and then becomes the keeper. Returns only on failure.
Result<> fork_keeper_for_each_cell(std::string_view filter, wire::Users users);

// By the cell's init. Root in the cell has no capability over its network, so it needs none for these.
Result<> open_low_ports();

// By the cell maker. The kernel counts these for each uid, of which a cell has many, and for each namespace's
// owner in the namespace above.
Result<> cap_kernel_objects_of_cells();

// For init and its file server, which then open files as the cell's root or its one user, and can do no more.
// `files` is a namespace with the cell's users that the job is not in, so root cannot signal them.
Result<> enter_with_file_access(const Fd& files, wire::Users users);

}  // namespace sandboxd
