#pragma once

#include <optional>

#include "base/loop/channel.h"
#include "supervisor/host/hang_meter.h"

namespace sandboxd {

class LauncherLink;

// Has the egress proxy replaced if it hangs. It sends the proxy a probe: a socket that only has to be closed.
class ProxyWatch {
 public:
  ProxyWatch(EventLoop& loop, LauncherLink& link) : loop_(loop), link_(link), timer_(loop) {}

  // Something waits for the proxy, which is therefore probed in a moment.
  void watch();

 private:
  void look();
  void send_probe();

  EventLoop& loop_;
  LauncherLink& link_;
  Timer timer_;
  bool wants_probe_ = false;
  std::optional<Channel> probe_;  // until it is closed
  HangMeter meter_;
};

}  // namespace sandboxd
