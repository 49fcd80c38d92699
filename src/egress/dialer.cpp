#include "egress/dialer.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <charconv>

#include "base/codec/crypto.h"
#include "egress/incoming.h"

namespace sandboxd::egress {
namespace {

using AddressList = std::unique_ptr<addrinfo, Deleter<::freeaddrinfo>>;

Result<AddressList> ask_resolver(const std::string& host, std::uint16_t port, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) return fail("look up " + host + ": " + ::gai_strerror(status));
  return AddressList(found);
}

std::optional<Address> address_in(const sockaddr* place) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = place->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(place, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return Address::parse(text.data());
}

Result<std::vector<Address>> look_up(NameCache& cache, const Destination& destination) {
  if (const auto address = destination.address()) return std::vector{*address};
  if (auto known = cache.find(destination.host)) return std::move(*known);
  const AddressList found = TRY(ask_resolver(destination.host, destination.port, 0));
  std::vector<Address> addresses;
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    if (const auto address = address_in(entry->ai_addr)) addresses.push_back(*address);
  }
  cache.add(destination.host, addresses);
  return addresses;
}

// A public address of this host leads to its services from inside its firewall.
bool is_of_this_host(const Address& address) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return true;
  const std::unique_ptr<ifaddrs, Deleter<::freeifaddrs>> list(first);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && address_in(entry->ifa_addr) == address) return true;
  }
  return false;
}

Result<> connect_stream(const Stream& stream, const Address& address, std::uint16_t port,
                        std::chrono::seconds timeout) {
  const AddressList place = TRY(ask_resolver(address.text(), port, AI_NUMERICHOST));
  if (::connect(stream.fd(), place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS) {
    return fail_errno("connect");
  }
  TRY(stream.await(POLLOUT, timeout));
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(stream.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return fail("connect", error);
  return {};
}

std::unexpected<ProxyError> bad_gateway(const Destination& destination, const Error& error) {
  return std::unexpected(ProxyError{502, "cannot reach " + destination.text() + ": " + error.message});
}

}  // namespace

ProxyResult<Route> Route::find(Gate& gate, const Destination& destination) {
  TRY(gate.count_look_up(destination));
  const auto found = look_up(gate.names(), destination);
  // The operator's proxy gets a name, which it looks up again, only if the operator has listed it by more
  // than "*". Behind a proxy, a host often cannot look up outside names at all.
  const auto names_it = [&](const Destination& pattern) {
    return pattern.host != "*" && pattern.covers(destination);
  };
  const bool may_go_by_name = gate.upstream_proxy() && std::ranges::any_of(gate.rules().allow, names_it);
  if (!found && may_go_by_name) return Route{destination, {}, true};
  if (!found) return bad_gateway(destination, found.error());
  Route route{destination};
  bool is_private = false;
  for (const Address& address : *found) {
    const bool is_outside = address.is_public() && !is_of_this_host(address);
    if (!is_outside && !gate.rules().allows_private(destination, address)) continue;
    route.addresses.push_back(address);
    is_private = is_private || !is_outside;
  }
  route.is_proxied = gate.upstream_proxy() && !is_private;
  const bool goes_by_name = route.is_proxied && may_go_by_name;
  if (route.addresses.empty() || (goes_by_name && route.addresses.size() < found->size())) {
    return gate.deny(destination.text(), "private_address",
                     destination.text() +
                         " leads to an address that is private or this host's own, and is not in "
                         "the policy's network.allow_private");
  }
  if (goes_by_name) route.addresses.clear();
  return route;
}

ProxyResult<std::unique_ptr<Outbound>> Outbound::dial(Gate& gate, const Route& route, bool is_tunnel) {
  TRY(gate.begin_connection(route.destination));
  auto outbound = std::make_unique<Outbound>(gate, route.destination);
  const std::optional<Url>& proxy = gate.upstream_proxy();
  const Result<> connected =
      route.is_proxied && proxy
          ? during("the operator's proxy", outbound->go_through(*proxy, route, is_tunnel))
          : outbound->connect(route.addresses, route.destination.port);
  if (!connected) return bad_gateway(route.destination, connected.error());
  outbound->stream_->count_with([own = outbound.get()](std::size_t sent, std::size_t received) {
    own->totals_.sent += sent;
    own->totals_.received += received;
    return own->gate_.count_bytes(own->destination_, sent + received);
  });
  return outbound;
}

Outbound::~Outbound() {
  stream_.reset();
  gate_.end_connection(totals_, address_.empty() ? "" : destination_.text() + '\0' + address_);
}

Result<> Outbound::connect(const std::vector<Address>& addresses, std::uint16_t port) {
  const auto try_one = [&](const Address& address, std::chrono::seconds timeout) -> Result<> {
    const int family = address.is_v6 ? AF_INET6 : AF_INET;
    stream_ = std::make_unique<Stream>(
        TRY(own(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket")), gate_.stop_fd());
    TRY(connect_stream(*stream_, address, port, timeout));
    address_ = address.text();
    return {};
  };
  Result<> connected = fail("it has no address");
  for (const Address& address : addresses) {
    connected = try_one(address, std::chrono::seconds(&address == &addresses.back() ? 30 : 3));
    if (connected) break;
  }
  return connected;
}

Result<> Outbound::go_through(const Url& proxy, const Route& route, bool is_tunnel) {
  TRY(connect(TRY(look_up(gate_.names(), proxy.destination)), proxy.destination.port));
  address_ = "proxy";
  if (!is_tunnel && route.addresses.empty()) return {};
  const std::string target =
      Destination{route.addresses.empty() ? destination_.host : route.addresses.front().text(),
                  destination_.port}
          .text();
  http::Head request{.method = "CONNECT", .target = target, .headers = {{"Host", target}}};
  if (const auto credentials = proxy_credentials(proxy)) {
    request.headers.push_back({"Proxy-Authorization", *credentials});
  }
  TRY(stream_->write(request.text()));
  const int status = TRY(Incoming::read_head(*stream_, Incoming::Kind::response_without_body))->head.status;
  if (status / 100 != 2) return fail("it answered " + std::to_string(status));
  return {};
}

std::optional<Stream> dial_cell(Gate& gate, const Destination& destination) {
  if (!gate.is_in_cell(destination)) return std::nullopt;
  std::vector<Address> addresses{{.bytes = {127, 0, 0, 1}}, {.is_v6 = true}};
  addresses.back().bytes.back() = 1;
  if (const auto address = destination.address()) addresses = {*address};
  for (const Address& address : addresses) {
    auto socket = gate.socket_in_cell(address.is_v6);
    if (!socket) continue;
    Stream stream(std::move(*socket), gate.stop_fd());
    if (connect_stream(stream, address, destination.port, std::chrono::seconds(30))) return stream;
  }
  return std::nullopt;
}

std::optional<std::string> proxy_credentials(const Url& proxy) {
  if (proxy.credentials.empty()) return std::nullopt;
  std::string decoded;
  for (std::string_view rest = proxy.credentials; !rest.empty();) {
    unsigned char byte = 0;
    const bool is_escape =
        rest.size() >= 3 && rest.front() == '%' &&
        std::from_chars(rest.begin() + 1, rest.begin() + 3, byte, 16).ptr == rest.begin() + 3;
    decoded += is_escape ? static_cast<char>(byte) : rest.front();
    rest.remove_prefix(is_escape ? 3 : 1);
  }
  return "Basic " + to_base64(decoded);
}

}  // namespace sandboxd::egress
