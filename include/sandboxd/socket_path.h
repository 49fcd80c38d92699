#pragma once

#include <cstdlib>
#include <string>

namespace sandboxd {

// $SANDBOXD_SOCKET, or else /run/sandboxd/api.sock.
inline std::string default_socket_path() {
  const char* path = std::getenv("SANDBOXD_SOCKET");
  return path != nullptr && *path != '\0' ? path : "/run/sandboxd/api.sock";
}

}  // namespace sandboxd
