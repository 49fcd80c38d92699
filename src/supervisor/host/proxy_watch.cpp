#include "supervisor/host/proxy_watch.h"

#include "base/loop/log.h"
#include "supervisor/host/launcher_link.h"

namespace sandboxd {

void ProxyWatch::watch() {
  wants_probe_ = true;
  if (!timer_.pending()) timer_.after(HangMeter::kPeriod, [this] { look(); });
}

void ProxyWatch::look() {
  if (probe_ && meter_.hangs(true)) {
    log::warning("the egress proxy hangs, and is replaced");
    link_.send({.kind = wire::Request::Kind::end_proxy});
    probe_.reset();
  }
  if (!probe_ && std::exchange(wants_probe_, false)) send_probe();
  if (probe_) timer_.after(HangMeter::kPeriod, [this] { look(); });
}

void ProxyWatch::send_probe() {
  auto sockets = make_socket_pair(SOCK_SEQPACKET);
  if (!sockets) return watch();
  // The file comes when the launcher passes the probe on, so a slow launcher is not held against the proxy.
  meter_ = {};
  const auto take_stat = [this](Packet packet) {
    if (!packet.fds.empty()) meter_ = HangMeter(std::move(packet.fds.front()));
  };
  probe_.emplace(loop_, std::move(sockets->ours), take_stat, [this] { probe_.reset(); });
  link_.send({.kind = wire::Request::Kind::probe_proxy}, {}, fd_list(std::move(sockets->theirs)));
}

}  // namespace sandboxd
