#pragma once

#include <optional>

#include "base/loop/event_loop.h"
#include "base/loop/outflow.h"
#include "commands/bridge/bridge.h"
#include "commands/gateway/deferred_call.h"
#include "commands/gateway/routes.h"

namespace sandboxd::gateway {

struct ServerLimits {
  std::size_t connections = 8192;
  std::size_t buffer_mib = 1024;  // for all requests' bodies, and as much again for unread answers
  double client_timeout_s = 10;
};

// One connection's part of a total, which is subtracted when it is destroyed.
class Share {
 public:
  explicit Share(std::size_t& total) : total_(total) {}
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { set(0); }

  void set(std::size_t own) { total_ = total_ - std::exchange(own_, own) + own; }

 private:
  std::size_t& total_;
  std::size_t own_ = 0;
};

// One client, whose requests are served one after another.
class Connection final : public Reply {
 public:
  struct Context {
    EventLoop& loop;
    Routes& routes;
    Load& load;
    ServerLimits limits;
    TlsContext tls;
    std::function<void(Connection&)> on_closed;  // from the loop, so it may destroy the connection
    bool is_draining = false;
  };

  Connection(Context& context, Fd socket);

  void send(Response response) override;
  void send_line(std::string line, bool is_last) override;
  void refuse(ApiError error) override;
  void upgrade(const std::string& handshake, Fd daemon) override;

  // Since when it has held its place with no request being served. Clock's end if one is.
  [[nodiscard]] Clock::time_point idle_since() const;
  // That of the request in hand, if it has one.
  [[nodiscard]] const NamedToken* token() const { return current_.token.get(); }
  // A WebSocket takes no more requests, and closes when the daemon has answered those that it has.
  void drain();
  void close();

 private:
  enum class Phase : std::uint8_t { idle, head, body, serving, streaming, sending, closing, bridged, closed };

  void read();
  void parse();
  ApiResult<> take_request();
  ApiResult<> admit();
  ApiResult<> hold_body(std::uint64_t announced);
  [[nodiscard]] bool has_room_for(std::size_t answer_bytes) const;
  void write(std::string bytes);
  void flush();
  void finish_request();

  void enter(Phase phase);
  void set_deadline(Clock::duration time);
  void extend_deadline(std::size_t bytes_moved);
  void check_deadline();

  Context& context_;
  Watch socket_;
  std::optional<TlsFilter> tls_;
  std::string unread_;
  Outflow unsent_;

  Phase phase_ = Phase::idle;
  Clock::time_point entered_, deadline_;
  Timer timeout_;
  DeferredCall next_step_;

  std::unique_ptr<http::Parser> parser_ = Request::make_parser();
  Request request_;  // from its head until it is served
  Request current_;  // what the answer needs of it: neither headers nor body
  Share request_share_, body_share_, unsent_share_;
  std::optional<Share> name_share_;
  Work work_;
  std::unique_ptr<Bridge> bridge_;
};

}  // namespace sandboxd::gateway
