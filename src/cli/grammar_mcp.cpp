// sbx mcp.

#include "cli/command_line.h"

namespace sandboxd::cli {

void CommandLine::add_mcp() {}

}  // namespace sandboxd::cli
