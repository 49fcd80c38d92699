#pragma once

#include "commands/mcp/answer.h"
#include "commands/mcp/sandbox.h"
#include "commands/mcp/sharing.h"
#include "contract/field.h"

namespace sandboxd::mcp {

Names tool_names();
// `name` is one of those. Whatever goes wrong is an answer, so that the model reads it.
Answer call_tool(std::string_view name, const Json& arguments, Sandbox& sandbox, FileSharer& sharer,
                 std::size_t text_bytes);

}  // namespace sandboxd::mcp
