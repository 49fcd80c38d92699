#include "supervisor/guest/tunnel.h"

#include <sys/socket.h>

#include "base/sys/files.h"

namespace sandboxd {

void Tunnel::attach(Fd socket) {
  if (!socket) {
    has_read_all_ = is_broken_ = true;
    return close_if_done();
  }
  socket_ = Watch(loop_, std::move(socket));
  write();
  read();
}

bool Tunnel::take(Message message, std::string payload) {
  if (message == Message::taken) {
    std::size_t bytes = 0;
    if (!unpack(payload, std::tie(message, bytes)) || !window_.take_back(bytes)) return false;
    if (socket_) read();
    return true;
  }
  if (message == Message::input) {
    unwritten_.add(std::move(payload));
    if (unwritten_.size() + receipt_.owed() > kWindowBytes) return false;
  } else if (message == Message::close_input || message == Message::drop) {
    has_received_all_ = true;
    has_read_all_ = has_read_all_ || message == Message::drop;
  } else {
    return false;
  }
  if (socket_) write();
  return true;
}

void Tunnel::read() {
  if (has_read_all_ || window_.room() == 0) return;
  std::string bytes;
  has_read_all_ = !read_available(socket_.fd(), bytes, window_.room());
  window_.send(stream_, Message::input, channel_, bytes);
  if (!has_read_all_) return socket_.when_readable([this] { read(); });
  stream_.send(Message::close_input, channel_);
  close_if_done();
}

// A socket that takes no more may still have something to say.
void Tunnel::write() {
  const std::size_t offered = unwritten_.size();
  const Outflow::Progress progress = unwritten_.write_to(socket_.fd());
  if (progress == Outflow::Progress::broken) {
    is_broken_ = true;
    unwritten_ = {};
  }
  receipt_.add(offered - unwritten_.size());
  receipt_.settle(stream_, Message::input, channel_);
  if (progress == Outflow::Progress::blocked) return socket_.when_writable([this] { write(); });
  if (has_received_all_) ::shutdown(socket_.fd(), SHUT_WR);
  close_if_done();
}

void Tunnel::close_if_done() {
  const bool has_written_all = is_broken_ || (has_received_all_ && unwritten_.size() == 0);
  if (!has_read_all_ || !has_written_all || timer_.pending()) return;
  stream_.send(Message::drop, channel_);
  timer_.after({}, closed_);
}

}  // namespace sandboxd
