#include "commands/gateway/daemon_connection.h"

#include "base/sys/files.h"

namespace sandboxd::gateway {

void DaemonConnection::call(std::string_view method, std::string params, Answered answered,
                            Notified notified) {
  notified_ = std::move(notified);
  if (act_as_.empty()) return send(method, std::move(params), std::move(answered));
  send("connection.act_as", std::exchange(act_as_, {}),
       [this, method = std::string(method), params = std::move(params),
        answered = std::move(answered)](ApiResult<Json> named) mutable {
         if (named) return send(method, std::move(params), std::move(answered));
         is_broken_ = true;  // or its next call would be the gateway's own
         answered(std::move(named));
       });
}

void DaemonConnection::send(std::string_view method, std::string params, Answered answered) {
  answered_ = std::move(answered);
  stream_.request(method, std::move(params));
  flush();
  await_input();
}

void DaemonConnection::notify(std::string_view method, std::string params) {
  stream_.notify(method, std::move(params));
  flush();
}

bool DaemonConnection::is_free() const {
  return socket_ && !answered_ && !is_broken_ && !stream_.is_closed() && !is_readable(socket_.fd());
}

void DaemonConnection::flush() {
  if (!stream_.flush()) socket_.when_writable([this] { flush(); });
}

void DaemonConnection::await_input() {
  socket_.when_readable([this] {
    stream_.read();
    take_messages();
  });
}

void DaemonConnection::take_messages() {
  while (true) {
    if (std::optional<Json> message = stream_.take_message()) take(std::move(*message));
    std::optional<std::string> line = stream_.next_line();
    if (!line) break;
    if (line->size() > kHeavyBytes) {
      auto parse = [text = std::move(*line)] { return RpcStream::parse(text); };
      return task_.run(true, std::move(parse), [this](Json message) {
        stream_.accept(std::move(message));
        take_messages();
      });
    }
    stream_.accept(RpcStream::parse(*line));
  }
  if (stream_.is_closed()) {
    return answer(reject(Cause::daemon_unreachable, "the daemon has gone away; try again"));
  }
  if (answered_) await_input();
}

void DaemonConnection::take(Json message) {
  if (message.contains("result")) return answer(std::move(message["result"]));
  if (message.contains("error")) {
    is_broken_ = is_broken_ || message["id"].is_null();  // the connection itself is refused
    return answer(reject(message["error"]));
  }
  if (!message.contains("method")) {
    is_broken_ = true;
    return answer(reject(Cause::daemon_unreachable, "the daemon's answer cannot be read"));
  }
  if (answered_ && notified_) notified_(std::move(message));
}

void DaemonConnection::answer(ApiResult<Json> result) {
  if (answered_) std::exchange(answered_, nullptr)(std::move(result));
}

}  // namespace sandboxd::gateway
