#include "base/loop/channel.h"

#include <cerrno>

namespace sandboxd {
namespace {

// Linux reports ECONNRESET once, ahead of the packets that the peer sent before it closed. gVisor reports it
// after them, and for ever.
Result<Packet> receive_past_reset(int socket) {
  Result<Packet> packet = receive_packet(socket);
  if (!packet && packet.error().code == ECONNRESET) return receive_packet(socket);
  return packet;
}

}  // namespace

Channel::Channel(EventLoop& loop, Fd socket, std::function<void(Packet)> on_packet,
                 std::function<void()> on_closed)
    : socket_(loop, std::move(socket)),
      retry_(loop),
      on_packet_(std::move(on_packet)),
      on_closed_(std::move(on_closed)) {
  socket_.when_readable([this] { receive(); });
}

void Channel::receive() {
  auto packet = receive_past_reset(socket_.fd());
  if (packet || packet.error().code == EAGAIN) {
    socket_.when_readable([this] { receive(); });
    const auto handler = on_packet_;
    if (packet) handler(std::move(*packet));
  } else {
    std::exchange(on_closed_, nullptr)();
  }
}

void Channel::take_waiting() {
  for (int left = 1024; left > 0; --left) {
    auto packet = receive_past_reset(socket_.fd());
    if (!packet) return;
    on_packet_(std::move(*packet));
  }
}

void Channel::send(Packet packet) {
  unsent_.push_back(std::move(packet));
  if (unsent_.size() == 1) flush();
}

void Channel::flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const auto sent = send_packet(socket_.fd(), unsent_.front());
    if (sent || sent.error().code == EPIPE || sent.error().code == ECONNRESET) continue;
    if (sent.error().code == EAGAIN) {
      socket_.when_writable([this] { flush(); });
    } else {  // too many fds in flight, or no memory: both pass
      retry_.after(std::chrono::milliseconds(10), [this] { flush(); });
    }
    return;
  }
}

}  // namespace sandboxd
