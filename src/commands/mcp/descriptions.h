#pragma once

#include "commands/mcp/sandbox.h"
#include "commands/mcp/sharing.h"

namespace sandboxd::mcp {

// The tools as tools/list gives them. Without terms, each description says what is wrong.
// `with_handles`, each call must name its sandbox, since a modern client may mix conversations in one stream.
Json describe_tools(const Result<Terms>& terms, const FileSharer& sharer, std::size_t text_bytes,
                    bool with_handles);

}  // namespace sandboxd::mcp
