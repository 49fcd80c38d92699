#include "supervisor/guest/flow.h"

namespace sandboxd {

void Window::send(GuestStream& stream, Message message, ChannelId channel, std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += kMaxChunkBytes) {
    const std::string_view chunk = bytes.substr(at, kMaxChunkBytes);
    in_flight_ += cost_of(message, chunk.size());
    stream.send(message, channel, chunk);
  }
}

bool Window::send(GuestStream& stream, Message message, ChannelId channel, Outflow& bytes) {
  std::string joined;
  while (bytes.size() > 0 && joined.size() < room()) {
    const std::string_view piece = bytes.front().substr(0, room() - joined.size());
    joined += piece;
    bytes.consume(piece.size());
  }
  send(stream, message, channel, joined);
  return bytes.size() == 0;
}

bool Window::take_back(std::size_t bytes) {
  if (bytes > in_flight_) return false;
  in_flight_ -= bytes;
  return true;
}

void Receipt::settle(GuestStream& stream, Message message, ChannelId channel) {
  if (owed_ < kWindowBytes / 4) return;
  stream.send(Message::taken, channel, pack(std::tuple{message, std::exchange(owed_, 0)}));
}

}  // namespace sandboxd
