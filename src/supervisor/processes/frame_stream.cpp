#include "supervisor/processes/frame_stream.h"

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
  parser_.reader = std::move(reader);
  await();
}

void FrameStream::await() {
  if (socket_ && parser_.reader.take) socket_.when_readable([this] { read(256 * kKiB); });
}

void FrameStream::catch_up() { read(4 * kMiB); }

void FrameStream::read(std::size_t max_bytes) {
  if (!socket_ || !parser_.reader.take) return;
  Packet received{std::move(parser_.unread)};
  const bool is_open = receive_available(socket_.fd(), received, max_bytes);
  parser_.unread = std::move(received.bytes);
  if (!received.fds.empty()) {  // no frame has any
    close_off_the_loop(std::move(received.fds));
    close_socket();
  }
  parser_.hand_over();
  if (is_open) return await();
  if (const auto closed = std::exchange(parser_.reader, {}).closed) closed();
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
  parser_.reader = {};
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
