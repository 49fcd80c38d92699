#pragma once

#include <functional>
#include <memory>
#include <set>

#include "base/codec/lines.h"
#include "base/loop/event_loop.h"
#include "base/loop/outflow.h"
#include "contract/caller.h"
#include "supervisor/api/rpc.h"
#include "supervisor/call/call.h"

namespace sandboxd {

// One client's socket. After a half-close it stays until every call is answered; a hang-up abandons them.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Handler = std::function<void(const std::shared_ptr<Call>& call, rpc::Request request)>;
  // Stands between reading requests and serving them. Nothing more is read until it calls `resume`.
  using Barrier = std::function<void(Callback resume)>;

  Connection(EventLoop& loop, Fd socket, Caller caller, Barrier barrier, Handler handler,
             std::function<void(Connection&)> on_closed);

  void start();
  // Abandons its calls. `on_closed` follows from the event loop.
  void close();
  [[nodiscard]] const Caller& caller() const { return *caller_; }
  // For the requests that follow.
  void set_caller(Caller caller) { caller_ = std::make_shared<Caller>(std::move(caller)); }
  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_.size(); }

 private:
  class SocketCall;

  void read();
  void serve_lines();
  void take(rpc::Request request);
  void serve(rpc::Request request);
  void flush();
  void close_if_done();
  Fd release();

  EventLoop& loop_;
  Watch socket_;
  std::shared_ptr<const Caller> caller_;
  Barrier barrier_;
  Handler handler_;
  std::function<void(Connection&)> on_closed_;
  LineReader lines_{kMaxMessageBytes};
  rpc::Request unfinished_;  // while `raw_left_` of its bytes are still to come
  std::uint64_t raw_left_ = 0;
  Outflow unsent_;
  std::set<SocketCall*> calls_;
  std::vector<std::function<void()>> when_drained_;
  bool is_input_over_ = false, is_serving_ = false, is_blocked_ = false, is_hung_up_ = false;
};

}  // namespace sandboxd
