#include "commands/gateway/connection.h"

#include <sys/socket.h>

#include "base/codec/json.h"
#include "base/sys/files.h"

namespace sandboxd::gateway {
namespace {

// The most that is read before other clients get a turn, and that is held of pipelined requests.
constexpr std::size_t kReadBytes = 64 * kKiB;
constexpr double kMinBytesPerSecond = 64 * kKiB;
constexpr std::size_t kSmallAnswerBytes = 256 * kKiB;
// Longer than usual clients keep an idle connection, so that it is they who close it.
constexpr auto kMaxIdle = std::chrono::seconds(120);

std::unexpected<ApiError> reject_http(const Error& error) {
  if (error.code == E2BIG) {
    return reject(Cause::message_too_large, "the request is refused: its headers are longer than 16 KiB",
                  431);
  }
  return reject(Cause::invalid_http, "the request is not valid HTTP/1: " + error.message);
}

}  // namespace

Connection::Connection(Context& context, Fd socket)
    : context_(context),
      socket_(context.loop, std::move(socket)),
      timeout_(context.loop),
      next_step_(context.loop),
      request_share_(context.load.requests),
      body_share_(context.load.body_bytes),
      unsent_share_(context.load.unsent_bytes) {
  if (context.tls) tls_.emplace(context.tls);
  enter(Phase::head);
  socket_.when_readable([this] { read(); });
}

// It goes on while a request is served, since that is how a hang-up shows.
void Connection::read() {
  std::string received;
  bool is_open = read_available(socket_.fd(), received, kReadBytes);
  if (phase_ == Phase::closing) received.clear();
  if (phase_ == Phase::body) extend_deadline(received.size());
  if (phase_ == Phase::idle && !received.empty()) enter(Phase::head);
  if (tls_ && !received.empty()) {
    is_open = tls_->decrypt(received, unread_) && is_open;
    write({});
  } else {
    unread_ += received;
  }
  if (!is_open) return close();
  parse();
}

void Connection::parse() {
  if (phase_ == Phase::head || phase_ == Phase::body) {
    if (auto taken = take_request(); !taken) refuse(std::move(taken.error()));
  }
  if (socket_ && unread_.size() < kReadBytes) socket_.when_readable([this] { read(); });
}

ApiResult<> Connection::take_request() {
  if (const Result<> parsed = parser_->feed(unread_); !parsed) return reject_http(parsed.error());
  if (!parser_->has_head()) return {};
  if (phase_ == Phase::head) {
    TRY(admit());
    if (phase_ != Phase::body) return {};
    if (!parser_->is_complete()) return take_request();
  }
  TRY(hold_body(0));
  if (!parser_->is_complete()) return {};
  current_.keeps_alive = request_.keeps_alive;
  request_.body = std::move(parser_->message.body);
  enter(Phase::serving);
  work_ = context_.routes.serve(std::exchange(request_, {}), *this);
  return {};
}

ApiResult<> Connection::admit() {
  Result<Request> parsed = Request::from_head(parser_->message);
  if (!parsed) return reject_http(parsed.error());
  Request& request = request_ = std::move(*parsed);
  const ApiResult<> checked = context_.routes.check_head(request);
  current_ = {.method = request.method,
              .path = request.path,
              .is_http_1_0 = request.is_http_1_0,
              .token = request.token};
  TRY(checked);
  // An eighth of the connections is kept for this refusal, and for /healthz and /metrics.
  const std::size_t max_requests = context_.limits.connections - ((context_.limits.connections + 7) / 8);
  const bool is_work = request.method == "POST" || request.path == kSocketRoute;
  if (is_work && context_.load.requests >= max_requests) {
    return reject(Cause::too_many_requests,
                  std::to_string(max_requests) + " requests are being served; try again");
  }
  // An idle WebSocket keeps its place, so one name could otherwise take all.
  std::size_t* of_name = is_work && request.token ? &context_.load.requests_of[request.token->name] : nullptr;
  if (of_name != nullptr && 2 * *of_name >= max_requests) {
    return reject(Cause::too_many_requests, "one name can have only half of this gateway's connections");
  }
  TRY(hold_body(request.length.value_or(0)));
  if (of_name != nullptr) name_share_.emplace(*of_name).set(1);
  request_share_.set(is_work ? 1 : 0);
  enter(Phase::body);
  if (!request.is_http_1_0 && http::lower_case(request.header("expect")) == "100-continue") {
    write("HTTP/1.1 100 Continue\r\n\r\n");
  }
  return {};
}

// Only what has arrived counts against the buffer, so that announced lengths cannot fill it.
ApiResult<> Connection::hold_body(std::uint64_t announced) {
  const std::size_t size = parser_->message.body.size();
  const std::size_t buffer = context_.limits.buffer_mib * kMiB;
  // Only jobs have a body, and other routes may be open to all.
  const std::size_t max_bytes = current_.method == "POST" ? std::min(kMaxMessageBytes, buffer) : 0;
  if (std::max<std::uint64_t>(size, announced) > max_bytes) {
    return reject(Cause::message_too_large,
                  "the body is longer than " + std::to_string(max_bytes / kMiB) + " MiB");
  }
  body_share_.set(size);
  if (size > 0 && context_.load.body_bytes > buffer) {
    return reject(Cause::too_many_requests, "other requests fill the gateway's buffer; try again");
  }
  return {};
}

bool Connection::has_room_for(std::size_t answer_bytes) const {
  return unsent_.size() + answer_bytes <= kSmallAnswerBytes ||
         context_.load.unsent_bytes <= unsent_.size() + (context_.limits.buffer_mib * kMiB);
}

void Connection::send(Response response) {
  if (phase_ > Phase::serving) return;
  if (!has_room_for(response.body.size())) {
    response = context_.routes.error_response(
        current_.path, {Cause::too_many_requests, "unread answers fill the gateway's buffer"});
  }
  context_.routes.count_answer(current_.path, response.status);
  current_.keeps_alive = current_.keeps_alive && !context_.is_draining;
  const std::string head = response.head(response.body.size(), false, current_.keeps_alive);
  enter(Phase::sending);
  if (current_.method == "HEAD") response.body.clear();
  write(std::move(response.body.insert(0, head)));
}

void Connection::send_line(std::string line, bool is_last) {
  if (phase_ > Phase::streaming) return;
  if (!has_room_for(line.size())) {
    line = ApiError(Cause::too_many_requests, "unread answers fill the gateway's buffer").line();
    is_last = true;
  }
  if (!current_.is_http_1_0) line = http::as_chunk(line) + (is_last ? http::as_chunk({}) : "");
  if (phase_ == Phase::serving) {
    const Response start{.type = "application/x-ndjson"};
    context_.routes.count_answer(current_.path, start.status);
    line.insert(0, start.head(std::nullopt, !current_.is_http_1_0, current_.keeps_alive));
  }
  // A client is late only with what it has been sent.
  if (unsent_.size() == 0) set_deadline(from_seconds(context_.limits.client_timeout_s));
  phase_ = is_last ? Phase::sending : Phase::streaming;
  write(std::move(line));
}

void Connection::refuse(ApiError error) {
  if (phase_ == Phase::streaming) return send_line(error.line(), true);
  if (phase_ > Phase::streaming) return;
  if (phase_ < Phase::serving) {
    parser_ = Request::make_parser();
    body_share_.set(0);
  }
  send(context_.routes.error_response(current_.path, std::move(error)));
}

void Connection::upgrade(const std::string& handshake, Fd daemon) {
  if (phase_ != Phase::serving) return;
  if (unsent_.size() > 0) return close();  // it has not even read the end of the TLS handshake
  if (context_.is_draining) return refuse({Cause::daemon_shutdown, "the gateway is stopping; try again"});
  std::unique_ptr<WebSocket> websocket = WebSocket::server();
  websocket->feed(handshake);
  if (websocket->state != WebSocket::State::open) {
    return refuse({Cause::invalid_http, "this is not the handshake of a WebSocket of version 13"});
  }
  websocket->feed(std::exchange(unread_, {}));
  context_.routes.count_answer(current_.path, 101);
  enter(Phase::bridged);
  bridge_ = std::make_unique<Bridge>(
      context_.loop, std::move(daemon),
      Bridge::Remote{socket_.release(), std::exchange(tls_, {}), std::move(websocket)}, [this] { close(); });
}

void Connection::drain() {
  if (bridge_) bridge_->stop();
}

void Connection::write(std::string bytes) {
  unsent_.add(tls_ ? tls_->encrypt(bytes) : std::move(bytes));
  if (unsent_.size() > 0) flush();
}

void Connection::flush() {
  const std::size_t before = unsent_.size();
  const Outflow::Progress progress = unsent_.write_to(socket_.fd());
  unsent_share_.set(unsent_.size());
  if (phase_ == Phase::streaming || phase_ == Phase::sending) extend_deadline(before - unsent_.size());
  if (progress == Outflow::Progress::broken) return close();
  if (progress == Outflow::Progress::blocked) return socket_.when_writable([this] { flush(); });
  // Later, since the Work that it drops may be our caller.
  if (phase_ == Phase::sending) next_step_.call([this] { finish_request(); });
}

void Connection::finish_request() {
  work_.reset();
  request_share_.set(0);
  name_share_.reset();
  body_share_.set(0);
  parser_ = Request::make_parser();
  if (std::exchange(current_, {}).keeps_alive && !context_.is_draining) {
    enter(unread_.empty() ? Phase::idle : Phase::head);
  } else {
    // To close while the client still sends would cost it the answer.
    enter(Phase::closing);
    unread_.clear();
    if (tls_) unsent_.add(tls_->close_notify());
    unsent_.write_to(socket_.fd());
    ::shutdown(socket_.fd(), SHUT_WR);
  }
  parse();
}

void Connection::close() {
  if (phase_ == Phase::closed) return;
  enter(Phase::closed);
  socket_.close();
  bridge_.reset();
  next_step_.call([this] { context_.on_closed(*this); });
}

Clock::time_point Connection::idle_since() const {
  return phase_ <= Phase::head || phase_ == Phase::closing ? entered_ : Clock::time_point::max();
}

void Connection::enter(Phase phase) {
  phase_ = phase;
  entered_ = Clock::now();
  if (phase == Phase::serving || phase >= Phase::bridged) return timeout_.cancel();
  set_deadline(phase == Phase::idle ? kMaxIdle : from_seconds(context_.limits.client_timeout_s));
}

void Connection::set_deadline(Clock::duration time) {
  deadline_ = Clock::now() + time;
  timeout_.after(time, [this] { check_deadline(); });
}

// Each byte moves the deadline, but never further ahead than the timeout.
void Connection::extend_deadline(std::size_t bytes_moved) {
  deadline_ = std::min(deadline_ + from_seconds(static_cast<double>(bytes_moved) / kMinBytesPerSecond),
                       Clock::now() + from_seconds(context_.limits.client_timeout_s));
}

void Connection::check_deadline() {
  if (const auto left = deadline_ - Clock::now(); left > Clock::duration::zero()) return set_deadline(left);
  if (phase_ == Phase::streaming && unsent_.size() == 0) return;
  if (phase_ != Phase::body) return close();
  refuse({Cause::invalid_http, "the body came too slowly", 408});
}

}  // namespace sandboxd::gateway
