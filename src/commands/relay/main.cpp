#include <unistd.h>

#include <csignal>

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "commands/relay/dial.h"
#include "sandboxd/client.h"

namespace sandboxd::relay {
namespace {

Result<> carry(const cli::GatewayUrl& gateway) {
  Bridge::Remote remote = TRY(dial(gateway));
  EventLoop loop;
  const Bridge bridge(loop, Fd(STDIN_FILENO), std::move(remote), [&] { loop.stop(); });
  loop.run();
  return {};
}

// As the daemon refuses a connection.
void refuse_with(const ClientError& error) {
  const Json line{{"jsonrpc", "2.0"}, {"id", nullptr}, {"error", error.json()}};
  std::ignore = write_all(STDIN_FILENO, to_text(line) + '\n');
}

}  // namespace
}  // namespace sandboxd::relay

// Its stdin is a socket, which it makes stand for the daemon behind the URL in $SANDBOXD_SOCKET.
int main() try {
  using namespace sandboxd;
  // Nobody is to wait for it, nor Ctrl-C to end it. It lives as long as the socket.
  if (::daemon(1, 1) != 0) return 1;
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  const Result<cli::GatewayUrl> gateway = cli::GatewayUrl::parse(default_socket_path());
  if (!gateway) return 1;
  const Result<> carried = relay::carry(*gateway);
  if (carried) return 0;
  relay::refuse_with({"cannot reach " + gateway->shown() + ": " + carried.error().message, "unavailable",
                      "daemon_unreachable"});
  return 1;
} catch (const sandboxd::ClientError& error) {
  sandboxd::relay::refuse_with(error);
  return 1;
}
