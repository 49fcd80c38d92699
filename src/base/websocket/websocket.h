#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace sandboxd {

// One end of a WebSocket that carries a byte stream, with Beast and no I/O of its own. Where a message ends
// means nothing, but an empty one ends the stream in its direction. All are for one thread.
class WebSocket {
 public:
  enum class State : std::uint8_t { opening, open, closed };

  // The client's handshake is the first thing that it must be fed.
  static std::unique_ptr<WebSocket> server();
  // `token` may be empty.
  static std::unique_ptr<WebSocket> client(const std::string& host, const std::string& target,
                                           const std::string& token);

  WebSocket() = default;
  WebSocket(const WebSocket&) = delete;
  WebSocket& operator=(const WebSocket&) = delete;
  virtual ~WebSocket() = default;

  // Takes the peer's bytes, and appends what they carry to `received`.
  virtual void feed(std::string_view bytes) = 0;
  // These add to `unsent`, if it is open.
  virtual void send(std::string_view message) = 0;
  virtual void ping() = 0;
  virtual void close() = 0;

  State state = State::opening;
  std::string received, unsent;  // for the owner to take
  bool has_received_all = false;
  // Of a server's answer that was no upgrade.
  unsigned refusal_status = 0;
  std::string refusal_body;
};

}  // namespace sandboxd
