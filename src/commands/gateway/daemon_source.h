#pragma once

#include <vector>

#include "commands/gateway/source.h"

namespace sandboxd::gateway {

// The daemon at `socket`, which is to have `policies`. It may come and go.
// The daemon must have `policies` for it to be healthy.
std::unique_ptr<Source> daemon_source(EventLoop& loop, std::string socket, std::vector<std::string> policies,
                                      bool has_names);

}  // namespace sandboxd::gateway
