#include "gateway/daemon_link.h"

#include "sys/files.h"

namespace sandboxd::gateway {
namespace {

// A job's displays may hold more values than parse_json takes. The unordered parser has no limit, and unlike
// the ordered one it is quick on an object with many keys.
Json parse_message(std::string_view line) {
  auto message = parse_json(line);
  return message ? std::move(*message) : Json(nlohmann::json::parse(line, nullptr, false));
}

}  // namespace

void DaemonLink::call(std::string_view method, std::string params, Answered answered, Notified notified) {
  answered_ = std::move(answered);
  notified_ = std::move(notified);
  send(R"({"jsonrpc":"2.0","id":1,"method":")", method, std::move(params));
  socket_.when_readable([this] { read(); });
}

void DaemonLink::tell(std::string_view method, std::string params) {
  send(R"({"jsonrpc":"2.0","method":")", method, std::move(params));
}

bool DaemonLink::is_free() const { return !answered_ && !has_ended_ && !is_readable(socket_.fd()); }

void DaemonLink::send(std::string_view opening, std::string_view method, std::string params) {
  unsent_.add(std::string(opening).append(method).append(R"(","params":)"));
  unsent_.add(std::move(params));
  unsent_.borrow("}\n");
  flush();
}

// A link that is broken shows as such to read().
void DaemonLink::flush() {
  if (unsent_.write_to(socket_.fd()) == Outflow::Progress::blocked) {
    socket_.when_writable([this] { flush(); });
  }
}

void DaemonLink::read() {
  std::string bytes;
  has_ended_ = !read_available(socket_.fd(), bytes, 256 * kKiB);
  lines_.add(bytes);
  take_lines();
}

void DaemonLink::take_lines() {
  while (auto line = lines_.next()) {
    if (line->text.size() <= kHeavyBytes) {
      take(parse_message(line->text));
      continue;
    }
    return offload_for(
        weak_from_this(), loop_, true, [text = std::move(line->text)] { return parse_message(text); },
        [this](Json message) {
          take(std::move(message));
          take_lines();
        });
  }
  if (has_ended_) return answer(reject(Reason::unavailable, "the daemon has gone away; try again"));
  if (answered_) socket_.when_readable([this] { read(); });
}

void DaemonLink::take(Json message) {
  if (message.contains("result")) return answer(std::move(message["result"]));
  if (message.contains("error")) {
    has_ended_ = has_ended_ || message["id"].is_null();  // the connection itself is refused
    return answer(std::unexpected(Fault::from_error(message["error"])));
  }
  if (!message.contains("method")) {
    has_ended_ = true;
    return answer(reject(Reason::unavailable, "the daemon's answer cannot be read"));
  }
  if (answered_ && notified_) notified_(std::move(message));
}

void DaemonLink::answer(Served<Json> result) {
  if (answered_) std::exchange(answered_, nullptr)(std::move(result));
}

}  // namespace sandboxd::gateway
