#pragma once

#include <optional>

#include "base/loop/event_loop.h"
#include "base/loop/outflow.h"
#include "base/websocket/websocket.h"
#include "commands/bridge/tls.h"

namespace sandboxd {

// The route of the gateway that has the socket API.
inline constexpr std::string_view kSocketRoute = "/v1/socket";

// Passes bytes between a local socket and a WebSocket, without reading them. A half-close and a hang-up
// pass too, and a side that does not read holds the other up.
class Bridge {
 public:
  struct Remote {
    Fd socket;
    std::optional<TlsFilter> tls;
    std::unique_ptr<WebSocket> websocket;
  };

  // `ended` may destroy it.
  Bridge(EventLoop& loop, Fd local, Remote remote, Callback ended);

  // The local side hears no more, but its answers still go out.
  void stop();

 private:
  void read_local();
  void read_remote();
  void advance();
  void end_within(Clock::duration time);
  void flush_local();
  void flush_remote();
  void await_input();
  void keep_alive();

  Watch local_, remote_;
  std::optional<TlsFilter> tls_;
  std::unique_ptr<WebSocket> websocket_;
  Outflow to_local_, to_remote_;
  bool has_read_local_ = false, has_local_hung_up_ = false, is_local_shut_ = false, is_closing_ = false;
  bool is_input_over_ = false, is_stopping_ = false;
  Clock::time_point end_time_ = Clock::time_point::max();
  Timer ping_, end_;
  Callback ended_;
};

}  // namespace sandboxd
