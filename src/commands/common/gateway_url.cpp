#include "commands/common/gateway_url.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "base/sys/process.h"

namespace sandboxd::cli {

// Also if its scheme is missing, or a message about that path would show its token.
bool GatewayUrl::is_meant(const std::string& socket) {
  return socket.find(':') < socket.find('/') && !exists(socket);
}

Result<> check_is_path(const std::string& socket) {
  if (!GatewayUrl::is_meant(socket)) return {};
  return fail("this needs the path of the daemon's own socket, not a URL; give --socket");
}

Result<GatewayUrl> GatewayUrl::parse(std::string_view text) {
  const std::optional<Url> url =
      text.starts_with("ws") ? Url::parse("http" + std::string(text.substr(2))) : std::nullopt;
  if (!url || !url->credentials.empty()) {
    return fail("a gateway's URL must be like wss://HOST:PORT or wss://HOST:PORT/t/TOKEN");
  }
  if (!url->is_secure && !url->destination.is_loopback()) {
    return fail("ws:// would send the token in the clear, so it is only for loopback; use wss://");
  }
  return GatewayUrl{std::string(text), *url};
}

Result<std::vector<GatewayUrl>> GatewayUrl::parse_list(std::string_view text) {
  std::vector<GatewayUrl> urls;
  for (const std::string& part : split(text, ',')) {
    if (!trimmed(part).empty()) urls.push_back(TRY(parse(trimmed(part))));
  }
  return urls;
}

// With posix_spawn, since the caller may have threads. The URL is no argument, which other users could read.
Result<Fd> GatewayUrl::connect() const {
  SocketPair sockets = TRY(make_socket_pair(SOCK_STREAM));
  std::string program = TRY(install_prefix()) + "/libexec/sandboxd/relay";
  std::string setting = "SANDBOXD_SOCKET=" + text;
  const std::array<char*, 2> arguments{program.data()};
  std::vector<char*> variables{setting.data()};  // the first of a name counts
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, sockets.theirs.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t relay = 0;
  const int error =
      ::posix_spawn(&relay, program.c_str(), &actions, nullptr, arguments.data(), variables.data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail("start " + program + ": " + errno_text(error));
  ::waitpid(relay, nullptr, 0);  // it goes on in the background
  return std::move(sockets.ours);
}

}  // namespace sandboxd::cli
