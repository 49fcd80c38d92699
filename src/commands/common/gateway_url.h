#pragma once

#include <vector>

#include "base/sys/fd.h"
#include "contract/destination.h"

namespace sandboxd::cli {

// Where a gateway carries the socket API: wss://HOST:PORT, perhaps with a path.
struct GatewayUrl {
  std::string text;  // it may hold a token
  Url url;

  // Whether what stands for the socket's path is one or more of these.
  static bool is_meant(const std::string& socket);
  static Result<GatewayUrl> parse(std::string_view text);
  // With commas between them.
  static Result<std::vector<GatewayUrl>> parse_list(std::string_view text);

  // Without the path.
  [[nodiscard]] std::string shown() const { return (url.is_secure ? "wss://" : "ws://") + url.authority; }
  // A socket that works as the daemon's own. A failure to reach the gateway comes as an error on it.
  [[nodiscard]] Result<Fd> connect() const;
};

// For the programs that need the daemon's own socket.
Result<> check_is_path(const std::string& socket);

}  // namespace sandboxd::cli
