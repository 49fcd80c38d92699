#include "commands/cli/local_listener.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/sys/files.h"
#include "base/sys/unix_socket.h"

namespace sandboxd::cli {
namespace {

Result<> turn_on(const Fd& socket, int level, int option) {
  const int on = 1;
  TRY(check(::setsockopt(socket.get(), level, option, &on, sizeof on), "setsockopt"));
  return {};
}

// `query` is getsockname or getpeername.
Result<sockaddr_in> address_by(int (*query)(int, sockaddr*, socklen_t*), const Fd& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  TRY(check(query(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "find a socket's address"));
  return address;
}

Result<uid_t> unix_peer_of(const Fd& connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  TRY(check(::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "getsockopt"));
  return peer.uid;
}

// TCP has no SO_PEERCRED, but the other end is a socket of this host too, and the kernel says whose it is.
Result<uid_t> tcp_peer_of(const Fd& connection) {
  const sockaddr_in ours = TRY(address_by(::getsockname, connection));
  const sockaddr_in theirs = TRY(address_by(::getpeername, connection));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
            {.sdiag_family = AF_INET,
             .sdiag_protocol = IPPROTO_TCP,
             .id = {.idiag_sport = theirs.sin_port,
                    .idiag_dport = ours.sin_port,
                    .idiag_src = {theirs.sin_addr.s_addr},
                    .idiag_dst = {ours.sin_addr.s_addr},
                    .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Fd kernel = TRY(own(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG), "sock_diag"));
  TRY(check(::send(kernel.get(), &request, sizeof request, 0), "sock_diag"));
  TRY(check(::recv(kernel.get(), &answer, sizeof answer, 0), "sock_diag"));
  if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return fail("the kernel does not say whose it is; without its module tcp_diag, forward to a path");
  }
  // A socket that has been closed has no inode, and is shown as root's. In place of one that is gone
  // altogether, the kernel gives any listener on its port.
  if (answer.body.idiag_inode == 0 || answer.body.id.idiag_dport != ours.sin_port) {
    return fail("it was closed before its owner was known");
  }
  return answer.body.idiag_uid;
}

Result<> start_listening(int socket) {
  TRY(check(::listen(socket, SOMAXCONN), "listen"));
  return set_nonblocking(socket);
}

}  // namespace

Result<LocalListener> LocalListener::on_port(std::uint16_t port) {
  const auto text_of = [](std::uint16_t number) { return "127.0.0.1:" + std::to_string(number); };
  Fd socket = TRY(own(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  TRY(turn_on(socket, SOL_SOCKET, SO_REUSEADDR));
  TRY(turn_on(socket, IPPROTO_TCP, TCP_NODELAY));  // its connections inherit that
  const sockaddr_in wanted{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const std::string name = text_of(port);
  TRY(check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&wanted), sizeof wanted), "listen on",
            name));
  TRY(start_listening(socket.get()));
  const sockaddr_in given = TRY(address_by(::getsockname, socket));
  return LocalListener(std::move(socket), text_of(ntohs(given.sin_port)), false);
}

Result<LocalListener> LocalListener::at_path(const std::string& path) {
  const mode_t usual_mask = ::umask(0177);
  Result<Fd> socket = bind_to(path);
  ::umask(usual_mask);
  if (!socket && socket.error().code == EADDRINUSE) return fail(path + " exists; remove it, or name another");
  if (!socket) return std::unexpected(socket.error());
  LocalListener listener(std::move(*socket), path, true);
  TRY(start_listening(listener.fd()));
  return listener;
}

LocalListener::~LocalListener() {
  if (socket_ && is_file_) ::unlink(address_.c_str());
}

Result<Fd> LocalListener::accept() const {
  Fd connection = TRY(own(::accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC), "accept a connection"));
  const uid_t peer =
      TRY(during("refused a connection", is_file_ ? unix_peer_of(connection) : tcp_peer_of(connection)));
  if (peer != 0 && peer != ::geteuid()) return fail("refused a connection of uid " + std::to_string(peer));
  return connection;
}

}  // namespace sandboxd::cli
