#pragma once

#include "supervisor/guest/guest_stream.h"

// Flow control for one direction of one channel, so that a slow reader holds up no other.
namespace sandboxd {

inline constexpr std::size_t kWindowBytes = std::size_t{256} << 10U;
inline constexpr std::size_t kMaxChunkBytes = std::size_t{64} << 10U;

// A process's output takes at least so much of the window for each message, since each costs its reader work.
inline std::size_t cost_of(Message message, std::size_t bytes) {
  return message == Message::output || message == Message::errors ? std::max<std::size_t>(bytes, 256) : bytes;
}

// The sender's side: what it has sent, and the receiver has not yet taken.
class Window {
 public:
  [[nodiscard]] std::size_t room() const { return kWindowBytes - std::min(in_flight_, kWindowBytes); }
  // Whether or not there is room.
  void send(GuestStream& stream, Message message, ChannelId channel, std::string_view bytes);
  // As far as there is room. Gives whether that was all.
  bool send(GuestStream& stream, Message message, ChannelId channel, Outflow& bytes);
  // Gives false for more than was sent.
  [[nodiscard]] bool take_back(std::size_t bytes);

 private:
  std::size_t in_flight_ = 0;
};

// The receiver's side: what it has passed on, and has yet to tell the sender of.
class Receipt {
 public:
  void add(std::size_t bytes) { owed_ += bytes; }
  [[nodiscard]] std::size_t owed() const { return owed_; }
  // Only once it is worth a message.
  void settle(GuestStream& stream, Message message, ChannelId channel);

 private:
  std::size_t owed_ = 0;
};

}  // namespace sandboxd
