#include "base/sys/packet.h"

#include <array>
#include <cerrno>

namespace sandboxd {
namespace {

constexpr std::size_t kKernelsMaxFds = 253;  // of one message

template <std::size_t Fds = Packet::kMaxFds>
struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(sizeof(int) * Fds) + CMSG_SPACE(sizeof(ucred))> bytes{};
};

void take_attachment(const cmsghdr& attachment, Packet& packet) {
  const unsigned char* data = CMSG_DATA(&attachment);
  if (attachment.cmsg_type == SCM_CREDENTIALS) {
    ucred sender{};
    std::memcpy(&sender, data, sizeof sender);
    packet.sender = sender.pid;
  } else if (attachment.cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; at < attachment.cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, data + at, sizeof fd);
      packet.fds.emplace_back(fd);
    }
  }
}

// Adds to `packet`, and gives the message's flags.
template <std::size_t Bytes, std::size_t Fds>
Result<int> receive(int socket, int flags, Packet& packet) {
  std::array<char, Bytes> buffer;
  iovec data{buffer.data(), buffer.size()};
  Control<Fds> control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t size = TRY(
      check(TEMP_FAILURE_RETRY(::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC)), "receive a packet"));
  if (size == 0) return fail("receive a packet", EPIPE);
  packet.bytes.append(buffer.data(), static_cast<std::size_t>(size));
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr; part = CMSG_NXTHDR(&message, part)) {
    take_attachment(*part, packet);
  }
  return message.msg_flags;
}

}  // namespace

Result<SocketPair> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  TRY(check(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "socketpair"));
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

Result<SocketPair> make_identifying_pair() {
  SocketPair pair = TRY(make_socket_pair(SOCK_SEQPACKET));
  const int on = 1;
  TRY(check(::setsockopt(pair.ours.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on), "set SO_PASSCRED"));
  return pair;
}

Result<> set_timeouts(int socket, std::chrono::seconds timeout) {
  const timeval value{.tv_sec = timeout.count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    TRY(check(::setsockopt(socket, SOL_SOCKET, option, &value, sizeof value), "setsockopt"));
  }
  return {};
}

Result<> send_packet(int socket, const Packet& packet, int flags) {
  if (packet.fds.size() > Packet::kMaxFds) return fail("send a packet", E2BIG);
  iovec data{const_cast<char*>(packet.bytes.data()), packet.bytes.size()};
  Control control;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!packet.fds.empty()) {
    const std::size_t size = sizeof(int) * packet.fds.size();
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    unsigned char* next = CMSG_DATA(rights);
    for (const Fd& fd : packet.fds) {
      const int number = fd.get();
      std::memcpy(next, &number, sizeof number);
      next += sizeof number;
    }
  }
  TRY(check(TEMP_FAILURE_RETRY(::sendmsg(socket, &message, flags | MSG_NOSIGNAL)), "send a packet"));
  return {};
}

Result<Packet> receive_packet(int socket, int flags) {
  Packet packet;
  const int outcome = TRY((receive<Packet::kMaxBytes, Packet::kMaxFds>(socket, flags, packet)));
  if ((outcome & MSG_TRUNC) != 0) return fail("receive a packet", EMSGSIZE);
  // Each kind of packet has a known number of fds, so the receiver sees that they are missing.
  if ((outcome & MSG_CTRUNC) != 0) packet.fds.clear();
  return packet;
}

bool receive_available(int socket, Packet& into, std::size_t limit) {
  constexpr std::size_t kPieceBytes = 65536;
  for (const std::size_t end = into.bytes.size() + limit; into.bytes.size() < end && into.fds.empty();) {
    const auto received = receive<kPieceBytes, kKernelsMaxFds>(socket, 0, into);
    if (!received) return received.error().code == EAGAIN;
  }
  return into.fds.empty();
}

}  // namespace sandboxd
