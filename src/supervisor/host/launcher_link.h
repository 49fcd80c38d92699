#pragma once

#include <functional>
#include <map>

#include "base/loop/channel.h"
#include "supervisor/host/proxy_watch.h"
#include "wire/launcher.h"

namespace sandboxd {

// Requests to the launcher, and each of its notices to whom it concerns.
class LauncherLink {
 public:
  using Listener = std::function<void(wire::Notice::Kind kind, Packet packet)>;

  // `on_general` gets the notices that are about no realm or cell.
  LauncherLink(EventLoop& loop, Fd socket, Listener on_general, std::function<void()> on_closed);

  // Numbers a new realm or cell. Its listener is dropped once it is gone.
  std::uint64_t enroll(Listener listener);
  std::uint64_t new_id() { return ++last_id_; }
  // Does nothing if the realm or cell is gone.
  void replace_listener(std::uint64_t id, Listener listener);
  void forget(std::uint64_t id) { listeners_.erase(id); }
  void send(const wire::Request& request, std::string_view text = {}, std::vector<Fd> fds = {}) {
    channel_.send(Packet::of(request, text, std::move(fds)));
  }
  ProxyWatch& proxy() { return proxy_; }

 private:
  void route(Packet packet);

  Channel channel_;
  std::map<std::uint64_t, Listener> listeners_;
  std::uint64_t last_id_ = 0;
  ProxyWatch proxy_;
};

}  // namespace sandboxd
