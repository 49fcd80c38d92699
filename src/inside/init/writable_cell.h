#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.h"
#include "inside/forking/confinement.h"

// The steps in which a writable cell differs: it has a range of users, and no interpreter to start from.
namespace sandboxd {

// For Identity::enter, into the cell's range of users.
bool enter_users(const wire::ForkOrder& cell, const runner::Identity& identity);
// The identity of a writable cell's first process.
runner::Identity identity_of(wire::Users users);
// The last step of a confined fork that is no interpreter. It keeps the supervisor's socket.
[[noreturn]] void become_first_process(const std::vector<std::string>& command);

// By the cell's init. Root in the cell has no capability over its network, so it needs none for these.
Result<> open_low_ports();

// By the cell maker. The kernel counts these for each uid, of which a cell has many, and for each namespace's
// owner in the namespace above.
Result<> cap_kernel_objects_of_cells();

// Gives up, for good, all of root's capabilities but those for files and for changing user.
Result<> keep_only_file_access();
// For init and its file server, which then open files as the cell's root or its one user, and can do no more.
// `files` is a namespace with the cell's users that the job is not in, so root cannot signal them.
Result<> enter_with_file_access(const Fd& files, wire::Users users);

}  // namespace sandboxd
