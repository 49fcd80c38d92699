#include "commands/gateway/listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <climits>
#include <cstring>

#include "base/codec/text.h"

namespace sandboxd::gateway {

Result<Endpoint> Endpoint::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const std::string host = colon == std::string::npos ? "localhost" : text.substr(0, colon);
  const auto named = Destination::parse((host == "localhost" ? "127.0.0.1" : host) + ":1");
  const auto address = named ? named->address() : std::nullopt;
  const auto port = parse_port(std::string_view(text).substr(colon + 1));
  if (!address || !port) {
    return fail("--listen cannot be " + in_quotes(text) +
                "; give an address and a port, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::]:8080");
  }
  return Endpoint{*address, *port};
}

std::string Endpoint::text() const { return Destination{address.text(), port}.text(); }

Result<Fd> listen_on(Endpoint& endpoint) {
  const bool is_v6 = endpoint.address.is_v6;
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
  std::memcpy(&v4.sin_addr, endpoint.address.bytes.data(), sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, endpoint.address.bytes.data(), sizeof v6.sin6_addr);
  sockaddr* place = is_v6 ? reinterpret_cast<sockaddr*>(&v6) : reinterpret_cast<sockaddr*>(&v4);
  socklen_t size = is_v6 ? sizeof v6 : sizeof v4;

  Fd socket = TRY(own(::socket(place->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const auto set = [&](int level, int option, int value) {
    return check(::setsockopt(socket.get(), level, option, &value, sizeof value), "set up the listener");
  };
  TRY(set(SOL_SOCKET, SO_REUSEADDR, 1));
  // Connections inherit these. With little unsent in the kernel, we see at what pace a client reads.
  TRY(set(IPPROTO_TCP, TCP_NODELAY, 1));
  TRY(set(IPPROTO_TCP, TCP_NOTSENT_LOWAT, 128 * 1024));
  TRY(check(::bind(socket.get(), place, size), "listen on", endpoint.text()));
  TRY(check(::listen(socket.get(), INT_MAX), "listen on", endpoint.text()));
  TRY(check(::getsockname(socket.get(), place, &size), "getsockname"));
  endpoint.port = ntohs(is_v6 ? v6.sin6_port : v4.sin_port);
  return socket;
}

}  // namespace sandboxd::gateway
