#pragma once

#include <array>

#include "base/sys/packet.h"
#include "wire/frames.h"

namespace sandboxd::wire {

// A job's system call that init makes in its place. The calling thread is the F_SETOWN_EX owner of the socket
// that brings this, since the kernel then gives init its id in the cell's pid namespace.
struct HeldCall {
  std::int64_t number = 0;
  std::array<std::uint64_t, 5> arguments{};
};

// To a HeldCall, or to ShownLimits.
struct InitAnswer {
  std::int32_t error = 0, value = 0;
};

// For the frames to init that a packet follows.
inline Result<> give_init_socket(int init, Frame kind, Fd socket) {
  TRY(send_packet(init, {frame(kind)}, MSG_DONTWAIT));
  return send_packet(init, {"0", fd_list(std::move(socket))}, MSG_DONTWAIT);
}

// Gives the socket on which init will answer.
inline Result<Fd> ask_init(int init, Frame kind, SocketPair sockets, const Packet& order) {
  TRY(send_packet(sockets.ours.get(), order));
  TRY(give_init_socket(init, kind, std::move(sockets.theirs)));
  return std::move(sockets.ours);
}

// Once that socket is readable.
inline InitAnswer answer_from_init(int socket) {
  Packet packet = receive_packet(socket).value_or(Packet{});
  return packet.take_header<InitAnswer>().value_or(InitAnswer{EPIPE});
}

}  // namespace sandboxd::wire
