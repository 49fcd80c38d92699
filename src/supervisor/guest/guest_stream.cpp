#include "supervisor/guest/guest_stream.h"

#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::size_t kFloodOfMessages = 64;

Message message_in(wire::Frame kind) { return static_cast<Message>(std::to_underlying(kind) & 0xffU); }
ChannelId channel_in(wire::Frame kind) { return std::to_underlying(kind) >> 8U; }

}  // namespace

GuestStream::GuestStream(EventLoop& loop, Watch incoming, Watch outgoing, Reader reader)
    : loop_(loop), incoming_(std::move(incoming)), outgoing_(std::move(outgoing)), rest_(loop) {
  parser_.reader = {
      [max_bytes = std::move(reader.max_bytes)](wire::Frame kind) {
        return max_bytes(message_in(kind), channel_in(kind));
      },
      [this, take = std::move(reader.take)](wire::Frame kind, std::optional<std::string> payload) {
        ++messages_read_;
        take(message_in(kind), channel_in(kind), std::move(payload));
      },
      std::move(reader.closed)};
  incoming_.when_readable([this] { read(); });
}

void GuestStream::read() {
  const bool is_open = read_available(incoming_.fd(), parser_.unread, 256 * kKiB);
  parser_.hand_over();
  if (!incoming_) return;
  // After a flood it rests for longer than that took, so that no guest can keep the supervisor busy.
  const std::size_t count = std::exchange(messages_read_, 0);
  if (is_open && count > kFloodOfMessages) {
    incoming_.rest();
    return rest_.after(count * std::chrono::microseconds(4), [this] { read(); });
  }
  if (is_open) return incoming_.when_readable([this] { read(); });
  const auto closed = parser_.reader.closed;
  close();
  closed();
}

void GuestStream::send(Message message, ChannelId channel, std::string_view payload) {
  if (!outgoing_) return;
  std::string frame = frame_of(message, channel, payload);
  if (held_back_) {
    *held_back_ += frame;
    return;
  }
  unsent_.add(std::move(frame));
  flush_soon();
}

void GuestStream::release() {
  unsent_.add(std::exchange(held_back_, {}).value_or(""));
  flush_soon();
}

void GuestStream::flush_soon() {
  if (!std::exchange(is_flush_due_, true)) loop_.post(lifetime_.guard([this] { flush(); }));
}

// If it is broken, the other direction ends too.
void GuestStream::flush() {
  is_flush_due_ = outgoing_ && unsent_.write_to(outgoing_.fd()) == Outflow::Progress::blocked;
  if (is_flush_due_) return outgoing_.when_writable([this] { flush(); });
  unsent_ = {};
}

void GuestStream::close() {
  parser_.reader = {};
  rest_.cancel();
  incoming_.close();
  outgoing_.close();
  unsent_ = {};
  held_back_.reset();
}

}  // namespace sandboxd
