#include "inside/init/own_sockets.h"

#include <poll.h>

#include <array>

#include "base/sys/packet.h"
#include "wire/own_socket.h"

namespace sandboxd {
namespace {

Fd make_tcp_socket(int family) { return Fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

Result<> give_own_socket(int proxy) {
  const auto order = TRY(TRY(receive_packet(proxy)).take_header<wire::SocketOrder>());
  Fd socket = make_tcp_socket(order.is_v6 ? AF_INET6 : AF_INET);
  return send_packet(proxy, {"0", socket ? fd_list(std::move(socket)) : fd_list()}, MSG_DONTWAIT);
}

}  // namespace

void give_own_sockets(Fd& proxy, int supervisor) {
  while (proxy) {
    std::array<pollfd, 2> waiting{{{supervisor, POLLIN}, {proxy.get(), POLLIN}}};
    if (::poll(waiting.data(), waiting.size(), -1) < 0 || waiting[0].revents != 0) return;
    if (!give_own_socket(proxy.get())) proxy.reset();
  }
}

Result<> give_socket_of_each_family(int supervisor) {
  const Packet order = TRY(receive_packet(supervisor));
  std::vector<Fd> sockets = fd_list(make_tcp_socket(AF_INET), make_tcp_socket(AF_INET6));
  std::erase_if(sockets, [](const Fd& socket) { return !socket; });
  // If there is no answer, the supervisor sees its socket close.
  if (!order.fds.empty()) {
    std::ignore = send_packet(order.fds.front().get(), {"0", std::move(sockets)}, MSG_DONTWAIT);
  }
  return {};
}

}  // namespace sandboxd
