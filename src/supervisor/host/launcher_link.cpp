#include "supervisor/host/launcher_link.h"

namespace sandboxd {

LauncherLink::LauncherLink(EventLoop& loop, Fd socket, Listener on_general, std::function<void()> on_closed)
    : channel_(
          loop, std::move(socket), [this](Packet packet) { route(std::move(packet)); }, std::move(on_closed)),
      listeners_{{0, std::move(on_general)}},
      proxy_(loop, *this) {}

std::uint64_t LauncherLink::enroll(Listener listener) {
  listeners_[++last_id_] = std::move(listener);
  return last_id_;
}

void LauncherLink::replace_listener(std::uint64_t id, Listener listener) {
  if (const auto found = listeners_.find(id); found != listeners_.end()) found->second = std::move(listener);
}

void LauncherLink::route(Packet packet) {
  using Kind = wire::Notice::Kind;
  const auto notice = packet.take_header<wire::Notice>();
  const auto found = notice ? listeners_.find(notice->id) : listeners_.end();
  if (found == listeners_.end()) return;
  const Listener listener = found->second;
  if (notice->kind == Kind::cell_gone || notice->kind == Kind::realm_gone) listeners_.erase(found);
  listener(notice->kind, std::move(packet));
}

}  // namespace sandboxd
