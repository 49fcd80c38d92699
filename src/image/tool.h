#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "sys/result.h"

// The programs that a build runs. What they print goes to our stderr, and they end if we do.
namespace sandboxd {

using Command = std::vector<std::string>;

Result<> run_tool(const Command& command);
// Gives its stdout.
Result<std::string> ask_tool(const Command& command);
// A program of the image, in the image, with no network. Gives its stdout.
Result<std::string> run_in_image(const std::string& root, const Command& command, uid_t user = 0);

}  // namespace sandboxd
