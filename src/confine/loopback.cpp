#include "confine/loopback.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <netlink/netlink.h>
#include <netlink/socket.h>

#include <memory>

namespace sandboxd {

Result<> bring_up_loopback() {
  constexpr int kLoopbackIndex = 1;
  const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(::nl_socket_alloc(), ::nl_socket_free);
  if (!socket) return fail("bring up loopback", ENOMEM);
  ifinfomsg change{.ifi_index = kLoopbackIndex, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
  int status = ::nl_connect(socket.get(), NETLINK_ROUTE);
  if (status >= 0) status = ::nl_send_simple(socket.get(), RTM_NEWLINK, 0, &change, sizeof change);
  if (status >= 0) status = ::nl_wait_for_ack(socket.get());
  if (status < 0) return fail(std::string("bring up loopback: ") + ::nl_geterror(status));
  return {};
}

Result<Fd> listen_on_loopback(std::uint16_t port) {
  Fd listener = TRY(own(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
  const sockaddr_in place{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  TRY(check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place), "bind"));
  TRY(check(::listen(listener.get(), 256), "listen"));
  return listener;
}

}  // namespace sandboxd
