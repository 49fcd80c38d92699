#pragma once

#include "commands/mcp/sandbox.h"

// The daemon's messages advise whoever writes the job. Of its limits a model can change only wall_s, so it is
// told what it can do itself, or else what to tell the user.
namespace sandboxd::mcp {

// What the output of session.run or session.exec does not say. Empty if there is nothing.
std::string advice_on_result(const Json& result, double max_wall_s);
std::string advice_on_error(const ToolError& error);

}  // namespace sandboxd::mcp
