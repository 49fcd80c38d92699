#pragma once

#include <string>
#include <vector>

#include "base/sys/result.h"

namespace sandboxd {

// The session's code can then neither read nor trace this process, and can send it only SIGKILL and SIGSTOP.
// `socket` becomes its standard streams, and all its other fds are closed.
Result<> withdraw(int socket);

// Carries out each wire::KeeperOrder until the socket closes. `interpreter` is the command for one. If its
// program is empty, that is the cell's own Python.
Result<> keep(int socket, const std::vector<std::string>& interpreter);

}  // namespace sandboxd
