#pragma once

#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

// Runs src/disk_tool to its end, with the fds `source` and `target`. It is root of `users` if there are any,
// and otherwise a user who owns nothing.
Result<> run_disk_tool(const std::string& task, const Fd& source, const Fd& target = {},
                       const Fd& users = {});

}  // namespace sandboxd
