#include "supervisor/processes/connection_process.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/sys/files.h"
#include "supervisor/processes/cell_processes.h"
#include "wire/init.h"

namespace sandboxd {
namespace {

int socket_option(int socket, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  ::getsockopt(socket, SOL_SOCKET, name, &value, &size);
  return value;
}

}  // namespace

bool connect_to_loopback(int socket, std::uint16_t port) {
  const sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  const int status = socket_option(socket, SO_DOMAIN) == AF_INET
                         ? ::connect(socket, reinterpret_cast<const sockaddr*>(&v4), sizeof v4)
                         : ::connect(socket, reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
  return status == 0 || errno == EINPROGRESS;
}

ConnectionProcess::ConnectionProcess(CellProcesses& cell, std::uint16_t port, Listener& listener)
    : LocalProcess(cell, listener), port_(port) {
  if (const auto asked = ask_for_sockets(); !asked) end_soon(failed_end(asked.error().message));
}

Result<> ConnectionProcess::ask_for_sockets() {
  SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
  TRY(wire::give_init_socket(cell().enclosure().init_socket(), wire::Frame::give_sockets,
                             std::move(sockets.theirs)));
  socket_ = Watch(cell().loop(), std::move(sockets.ours));
  socket_.when_readable([this] {
    untried_ = receive_packet(socket_.fd()).value_or(Packet{}).fds;
    if (untried_.empty()) return end_soon(failed_end("the cell's init gave no socket"));
    try_next_socket();
  });
  return {};
}

// Servers such as Node's take "localhost" for ::1 alone.
void ConnectionProcess::try_next_socket() {
  if (untried_.empty()) return end_soon({.exec_errno = ECONNREFUSED});
  socket_ = Watch(cell().loop(), std::move(untried_.front()));
  untried_.erase(untried_.begin());
  if (!connect_to_loopback(socket_.fd(), port_)) return try_next_socket();
  socket_.when_writable(
      [this] { socket_option(socket_.fd(), SO_ERROR) == 0 ? on_connected() : try_next_socket(); });
}

void ConnectionProcess::on_connected() {
  untried_.clear();
  const int on = 1;
  ::setsockopt(socket_.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  auto copy = duplicate(socket_.fd());
  if (!copy) return end_soon(failed_end(copy.error().message));
  write_to(Watch(cell().loop(), std::move(*copy)));
  listener().on_ready();
  resume_output();
}

void ConnectionProcess::close_input() { ::shutdown(socket_.fd(), SHUT_WR); }

void ConnectionProcess::resume_output() {
  if (!is_ending()) socket_.when_readable([this] { read(); });
}

void ConnectionProcess::read() {
  std::string bytes;
  const bool is_open = read_available(socket_.fd(), bytes, 256 * kKiB);
  const bool has_room = bytes.empty() || listener().on_output(Stream::output, bytes);
  if (!is_open) return end_soon({.exit_code = 0});
  if (has_room) resume_output();
}

}  // namespace sandboxd
