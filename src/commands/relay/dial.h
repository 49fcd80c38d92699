#pragma once

#include "commands/bridge/bridge.h"
#include "commands/common/gateway_url.h"

namespace sandboxd::relay {

// Connects, and goes through the handshakes of TLS and of the WebSocket, with $SANDBOXD_CA_FILE and
// $SANDBOXD_TOKEN. It blocks. A refusal by the gateway is thrown as a ClientError.
Result<Bridge::Remote> dial(const cli::GatewayUrl& gateway);

}  // namespace sandboxd::relay
