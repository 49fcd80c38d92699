#pragma once

#include "clients/cpp/rpc_stream.h"
#include "commands/gateway/offloaded_task.h"
#include "commands/gateway/source.h"

namespace sandboxd::gateway {

// A connection to the daemon, for one call at a time. To close it is to cancel that call.
class DaemonConnection {
 public:
  using Notified = std::function<void(Json notification)>;
  using Answered = std::function<void(ApiResult<Json>)>;

  // With the params of connection.act_as, no call is sent until the daemon has agreed to those.
  DaemonConnection(EventLoop& loop, Fd socket, std::string act_as)
      : task_(loop), socket_(loop, std::move(socket)), stream_(socket_.fd()), act_as_(std::move(act_as)) {}

  // `params` is JSON on one line.
  void call(std::string_view method, std::string params, Answered answered, Notified notified = nullptr);
  // It gets no answer.
  void notify(std::string_view method, std::string params);
  // It is open, and has no call.
  [[nodiscard]] bool is_free() const;
  // Between calls.
  Fd release() { return socket_.release(); }

 private:
  void send(std::string_view method, std::string params, Answered answered);
  void flush();
  void await_input();
  void take_messages();
  void take(Json message);
  void answer(ApiResult<Json> result);

  OffloadedTask task_;
  Watch socket_;
  RpcStream stream_;
  std::string act_as_;
  bool is_broken_ = false;
  Answered answered_;
  Notified notified_;
};

}  // namespace sandboxd::gateway
