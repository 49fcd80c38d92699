#include "supervisor/native/frame_stream.h"

#include <sys/ioctl.h>

#include <thread>

#include "base/sys/files.h"
#include "base/sys/packet.h"

namespace sandboxd {
namespace {

// Whoever holds a deleted file last has to free it, and a job can make that take many seconds.
void close_off_the_loop(std::vector<Fd> fds) {
  std::thread([fds = std::move(fds)]() mutable { fds.clear(); }).detach();
}

}  // namespace

FrameStream::FrameStream(Watch socket) : socket_(std::move(socket)) {
  const int on = 1;  // or a read would drop an urgent byte, with its fds
  ::setsockopt(socket_.fd(), SOL_SOCKET, SO_OOBINLINE, &on, sizeof on);
}

void FrameStream::listen(Reader reader) {
  reader_ = std::move(reader);
  await();
}

void FrameStream::await() {
  if (socket_ && reader_.take) socket_.when_readable([this] { read(256 * kKiB); });
}

void FrameStream::catch_up() { read(4 * kMiB); }

void FrameStream::read(std::size_t max_bytes) {
  if (!socket_ || !reader_.take) return;
  Packet received{std::move(unread_)};
  const bool is_open = receive_available(socket_.fd(), received, max_bytes);
  unread_ = std::move(received.bytes);
  if (!received.fds.empty()) {  // no frame has any
    close_off_the_loop(std::move(received.fds));
    close_socket();
  }
  hand_over();
  if (is_open) return await();
  if (const auto closed = std::exchange(reader_, {}).closed) closed();
}

void FrameStream::hand_over() {
  std::string_view rest = unread_;
  while (reader_.take) {
    const std::size_t dropped = std::min(to_drop_, rest.size());
    rest.remove_prefix(dropped);
    to_drop_ -= dropped;
    if (rest.size() < sizeof(wire::FrameHeader)) break;
    const auto header = wire::FrameHeader::from(rest);
    const auto take = reader_.take;  // which may replace the reader
    if (header.size > reader_.max_bytes(header.kind)) {
      to_drop_ = sizeof header + header.size;
      take(header.kind, std::nullopt);
    } else if (const auto frame = wire::take_frame(rest)) {
      take(frame->kind, std::string(frame->payload));
    } else {
      break;
    }
  }
  unread_.erase(0, unread_.size() - rest.size());
  if (unread_.empty()) unread_.shrink_to_fit();
}

void FrameStream::send(std::string bytes) {
  unsent_.add(std::move(bytes));
  flush();
}

void FrameStream::lend(std::string_view bytes) {
  unsent_.borrow(bytes);
  flush();
}

Outflow::Progress FrameStream::write(Outflow& bytes, Callback go_on) {
  const Outflow::Progress progress = bytes.write_to(socket_.fd());
  if (progress == Outflow::Progress::blocked) socket_.when_writable(std::move(go_on));
  return progress;
}

void FrameStream::flush() {
  if (write(unsent_, [this] { flush(); }) == Outflow::Progress::broken) unsent_ = {};
}

void FrameStream::close() {
  reader_ = {};
  unsent_ = {};
  close_socket();
}

// Unread bytes may carry fds.
void FrameStream::close_socket() {
  if (!socket_) return;
  Fd socket = socket_.release();
  ::shutdown(socket.get(), SHUT_RD);
  if (int unread = 0; ::ioctl(socket.get(), FIONREAD, &unread) == 0 && unread > 0) {
    close_off_the_loop(fd_list(std::move(socket)));
  }
}

Result<> FrameStream::send_with_fds(wire::Frame kind, std::vector<Fd> fds) {
  if (unsent_.size() > 0) return fail("send a frame", EAGAIN);
  return send_packet(socket_.fd(), {wire::frame(kind), std::move(fds)});
}

}  // namespace sandboxd
