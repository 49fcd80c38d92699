#pragma once

#include <sys/socket.h>

#include <chrono>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/sys/fd.h"

namespace sandboxd {

// One message on a SOCK_SEQPACKET socket: a fixed header, then text, with fds attached.
struct Packet {
  static constexpr std::size_t kMaxBytes = 16384;
  static constexpr std::size_t kMaxFds = 32;

  std::string bytes;
  std::vector<Fd> fds;
  pid_t sender = 0;  // from the kernel, where the receiving socket has SO_PASSCRED

  template <class Header>
  static Packet of(const Header& header, std::string_view text = {}, std::vector<Fd> fds = {}) {
    static_assert(std::has_unique_object_representations_v<Header>, "padding would leak the sender's memory");
    std::string bytes(sizeof header, '\0');
    std::memcpy(bytes.data(), &header, sizeof header);
    return {bytes.append(text.substr(0, kMaxBytes - sizeof header)), std::move(fds)};
  }

  // Removes the header and leaves the text in `bytes`.
  template <class Header>
  Result<Header> take_header() {
    if (bytes.size() < sizeof(Header)) return fail("a packet is shorter than its header");
    Header header{};
    std::memcpy(&header, bytes.data(), sizeof header);
    bytes.erase(0, sizeof header);
    return header;
  }
};

template <class... Fds>
std::vector<Fd> fd_list(Fds&&... fds) {
  std::vector<Fd> list;
  (list.push_back(std::forward<Fds>(fds)), ...);
  return list;
}

struct SocketPair {
  Fd ours, theirs;
};
Result<SocketPair> make_socket_pair(int type);
// A pair whose `ours` end learns the sender of each packet.
Result<SocketPair> make_identifying_pair();
// A send or receive that has blocked for so long then fails.
Result<> set_timeouts(int socket, std::chrono::seconds timeout);

Result<> send_packet(int socket, const Packet& packet, int flags = 0);
// Fails with EPIPE once the peer has closed. A packet whose fds did not all fit arrives with none.
Result<Packet> receive_packet(int socket, int flags = 0);
// Adds about `limit` bytes at most of a non-blocking stream. Gives false at its end, or once it brings fds.
bool receive_available(int socket, Packet& into, std::size_t limit);

}  // namespace sandboxd
