#pragma once

#include "supervisor/guest/flow.h"

namespace sandboxd {

// So many of a job's connections to its gate can be open at once. Others wait to be accepted.
inline constexpr std::size_t kMaxGateTunnels = 128;

// Carries one stream socket's bytes over a channel, to and from a tunnel at the other end.
class Tunnel {
 public:
  // `closed` comes from the event loop, and may destroy the tunnel.
  Tunnel(EventLoop& loop, GuestStream& stream, ChannelId channel, std::function<void()> closed)
      : loop_(loop), stream_(stream), channel_(channel), closed_(std::move(closed)), timer_(loop) {}

  // Until then, what comes waits. Without a socket it closes.
  void attach(Fd socket);
  // Gives false if the other end has broken the rules.
  [[nodiscard]] bool take(Message message, std::string payload);

 private:
  void read();
  void write();
  void close_if_done();

  EventLoop& loop_;
  GuestStream& stream_;
  ChannelId channel_;
  std::function<void()> closed_;
  Watch socket_;
  Window window_;
  Receipt receipt_;
  Outflow unwritten_;
  bool has_read_all_ = false, has_received_all_ = false, is_broken_ = false;
  Timer timer_;
};

}  // namespace sandboxd
