#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/loop/event_loop.h"
#include "base/loop/outflow.h"
#include "supervisor/processes/frame_parser.h"

namespace sandboxd {

// Frames to and from a process in a cell, which is trusted with nothing.
class FrameStream {
 public:
  using Reader = FrameParser::Reader;

  explicit FrameStream(Watch socket);
  FrameStream(const FrameStream&) = delete;
  FrameStream& operator=(const FrameStream&) = delete;
  ~FrameStream() { close_socket(); }

  // While there is no reader, frames wait in the socket.
  void listen(Reader reader);
  // Takes in what waits now.
  void catch_up();
  [[nodiscard]] bool has_reader() const { return static_cast<bool>(parser_.reader.take); }
  // Drops what is unsent.
  void close();

  void send(std::string bytes);
  // Without a copy: `bytes` must stay alive until they are written.
  void lend(std::string_view bytes);
  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_.size(); }
  // For a sender who keeps what does not fit yet. If that is `blocked`, `go_on` follows.
  Outflow::Progress write(Outflow& bytes, Callback go_on);
  // Fails unless the peer has read nearly all that went before.
  Result<> send_with_fds(wire::Frame kind, std::vector<Fd> fds);

 private:
  void await();
  void read(std::size_t max_bytes);
  void flush();
  void close_socket();

  Watch socket_;
  FrameParser parser_;
  Outflow unsent_;
};

}  // namespace sandboxd
