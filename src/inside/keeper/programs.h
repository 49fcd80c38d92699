#pragma once

#include <string>
#include <vector>

#include "base/sys/result.h"

// The last step of a process that is to run something. Both return only on failure.
namespace sandboxd {

Error execute_command(const std::vector<std::string>& argv);

// Runs the python3 on the PATH in place of argv[0], with the runner's socket. If there is none, it says so
// there, and exits.
Error execute_python(std::vector<std::string> argv);

}  // namespace sandboxd
