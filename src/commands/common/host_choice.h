#pragma once

#include "commands/common/gateway_url.h"
#include "sandboxd/client.h"

namespace sandboxd::cli {

struct ChosenHost {
  GatewayUrl url;
  Client client;
};

// The least loaded of those that meet `need`, which are the params of daemon.load. If none does, it throws
// the most telling error.
Result<ChosenHost> choose_host(const std::vector<GatewayUrl>& hosts, const Client::Json& need);

}  // namespace sandboxd::cli
