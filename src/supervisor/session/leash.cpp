#include "supervisor/session/leash.h"

#include "wire/session.h"

namespace sandboxd {

// A shepherd that is killed takes its command with it.
Leash::Leash(EventLoop& loop, Fd socket, Events events)
    : events_(std::move(events)),
      channel_(
          loop, std::move(socket), [this](Packet packet) { hear(std::move(packet)); },
          [this] { end({.is_order_lost = !is_accepted_}); }) {}

void Leash::signal(int number) {
  // Only a shepherd that has been stopped falls so far behind.
  if (channel_.unsent() == 0) channel_.send(Packet::of(wire::CommandSignal{number}));
}

void Leash::hear(Packet packet) {
  using Kind = wire::CommandReport::Kind;
  const auto report = packet.take_header<wire::CommandReport>();
  if (!report) return end({.fault = report.error().message});
  switch (report->kind) {
    case Kind::accepted: is_accepted_ = true; break;
    case Kind::no_folder: return end({.folder_errno = report->value});
    case Kind::not_started: return end({.exec_errno = report->value});
    case Kind::exited: return end({.wait_status = report->value});
    case Kind::started:
      if (const auto started = std::exchange(events_.started, nullptr)) {
        started(packet.fds.empty() ? Fd() : std::move(packet.fds.front()));
      }
  }
}

void Leash::end(const ProcessEnd& how) {
  if (const auto ended = std::exchange(events_, {}).ended) ended(how);
}

}  // namespace sandboxd
