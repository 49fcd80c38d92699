#include "confine/loopback.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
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

}  // namespace sandboxd
