#include "supervisor/api/connection.h"

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// So much is read, and parsed on the event loop, before other callers get a turn.
constexpr std::size_t kSliceBytes = 64 * kKiB;
constexpr std::uint64_t kRawSliceBytes = 256 * kKiB;
// A client that leaves this much unread is not listened to until it catches up, and at the second is dropped.
constexpr std::size_t kPauseBytes = 64 * kMiB, kDropBytes = 512 * kMiB;

}  // namespace

class Connection::SocketCall final : public Call {
 public:
  SocketCall(const std::shared_ptr<Connection>& connection, std::optional<Json> id);
  SocketCall(const SocketCall&) = delete;
  SocketCall& operator=(const SocketCall&) = delete;
  ~SocketCall() override;

  [[nodiscard]] const Caller& caller() const override { return *caller_; }
  void answer_raw(std::string result, std::string raw) override;
  void refuse(Refusal refusal) override { fail_with({std::move(refusal)}); }
  void fail_with(const rpc::Fault& fault);
  void notify(std::string_view method, Json params) override;
  void notify_each(std::string_view method, std::string_view name, std::string_view lines) override;
  void when_abandoned(std::function<void()> callback) override { on_abandoned = std::move(callback); }
  [[nodiscard]] bool is_abandoned() const override;
  [[nodiscard]] std::size_t unsent_bytes() const override;
  void when_drained(std::function<void()> callback) override;
  [[nodiscard]] bool is_alone() const override;
  std::pair<Fd, std::string> take_over(const Json& result) override;

  std::function<void()> on_abandoned;

 private:
  // In pieces, so that a long body is not copied.
  void send(std::string opening, std::string body = {}, std::string closing = {}, std::string raw = {});

  std::weak_ptr<Connection> connection_;
  std::shared_ptr<const Caller> caller_;
  std::optional<Json> id_;
};

Connection::Connection(EventLoop& loop, Fd socket, Caller caller, Barrier barrier, Handler handler,
                       std::function<void(Connection&)> on_closed)
    : loop_(loop),
      socket_(loop, std::move(socket)),
      caller_(std::make_shared<Caller>(std::move(caller))),
      barrier_(std::move(barrier)),
      handler_(std::move(handler)),
      on_closed_(std::move(on_closed)) {}

void Connection::start() {
  socket_.when_hung_up([this] {
    is_hung_up_ = true;
    close_if_done();
  });
  read();
}

void Connection::read() {
  if (raw_left_ > 0) {
    std::string dropped;
    std::string& bytes = unfinished_.fault ? dropped : unfinished_.raw;
    const std::size_t before = bytes.size();
    is_input_over_ = !read_available(socket_.fd(), bytes, std::min(raw_left_, kRawSliceBytes));
    raw_left_ -= bytes.size() - before;
    if (raw_left_ == 0) serve(std::exchange(unfinished_, {}));
  } else {
    std::string bytes;
    is_input_over_ = !read_available(socket_.fd(), bytes, kSliceBytes);
    lines_.add(bytes);
  }
  if (is_input_over_) lines_.finish();
  is_serving_ = true;
  barrier_([self = shared_from_this()] { self->serve_lines(); });
}

void Connection::serve_lines() {
  is_serving_ = true;
  while (socket_ && raw_left_ == 0) {
    if (unsent_.size() > kPauseBytes) {
      when_drained_.emplace_back([this] { serve_lines(); });
      return;
    }
    std::optional<LineReader::Line> line = lines_.next();
    if (!line) break;
    if (line->text.size() <= kSliceBytes) {
      take(line->is_too_long ? rpc::too_long_request(line->text) : rpc::parse_request(line->text));
      continue;
    }
    return loop_.offload(
        caller_->worker_key(), [text = std::move(line->text)] { return rpc::parse_request(text); },
        [self = shared_from_this()](rpc::Request request) {
          if (self->socket_) self->take(std::move(request));
          self->serve_lines();
        });
  }
  is_serving_ = false;
  if (socket_ && !is_input_over_) socket_.when_readable([this] { read(); });
  close_if_done();
}

// Raw bytes are never read as lines, even where their request is refused.
void Connection::take(rpc::Request request) {
  raw_left_ = request.raw_size.value_or(0);
  const std::string_view start = lines_.take_raw(raw_left_);
  if (!request.fault) {
    request.raw.reserve(raw_left_);
    request.raw = start;
  }
  raw_left_ -= start.size();
  if (raw_left_ == 0) return serve(std::move(request));
  unfinished_ = std::move(request);
}

void Connection::serve(rpc::Request request) {
  const auto call = std::make_shared<SocketCall>(shared_from_this(), std::move(request.id));
  if (request.fault) return call->fail_with(*request.fault);
  handler_(call, std::move(request));
}

void Connection::flush() {
  const Outflow::Progress progress = unsent_.write_to(socket_.fd());
  is_blocked_ = progress == Outflow::Progress::blocked;
  if (is_blocked_) return socket_.when_writable([this] { flush(); });
  if (progress == Outflow::Progress::broken) {
    is_hung_up_ = true;
    unsent_ = {};
  }
  for (auto& callback : std::exchange(when_drained_, {})) {
    loop_.post([self = shared_from_this(), callback = std::move(callback)] { callback(); });
  }
  close_if_done();
}

// What a client sent before it hung up is still served, so that a job.submit is not lost.
void Connection::close_if_done() {
  const bool has_heard_all = is_input_over_ && !is_serving_;
  if (has_heard_all && (is_hung_up_ || (calls_.empty() && unsent_.size() == 0))) close();
}

void Connection::close() {
  if (socket_) release();
}

Fd Connection::release() {
  Fd socket = socket_.release();
  unsent_ = {};
  loop_.post([self = shared_from_this()] {
    std::vector<std::function<void()>> callbacks;
    for (SocketCall* call : self->calls_) {
      if (call->on_abandoned) callbacks.push_back(std::exchange(call->on_abandoned, nullptr));
    }
    for (const auto& callback : callbacks) callback();
    self->on_closed_(*self);
  });
  return socket;
}

Connection::SocketCall::SocketCall(const std::shared_ptr<Connection>& connection, std::optional<Json> id)
    : connection_(connection), caller_(connection->caller_), id_(std::move(id)) {
  connection->calls_.insert(this);
}

Connection::SocketCall::~SocketCall() {
  const auto connection = connection_.lock();
  if (!connection) return;
  connection->calls_.erase(this);
  connection->close_if_done();
}

void Connection::SocketCall::send(std::string opening, std::string body, std::string closing,
                                  std::string raw) {
  const auto connection = connection_.lock();
  if (!connection || !connection->socket_ || connection->is_hung_up_) return;
  if (connection->unsent_.size() > kDropBytes) {
    log::warning("dropped a client of " + caller_->in_words() + ", which left 512 MiB of answers unread");
    return connection->close();
  }
  for (std::string* piece : {&opening, &body, &closing, &raw}) connection->unsent_.add(std::move(*piece));
  if (!connection->is_blocked_) connection->flush();
}

void Connection::SocketCall::answer_raw(std::string result, std::string raw) {
  if (id_) send(rpc::result_opening(*id_), std::move(result), rpc::kResultClosing, std::move(raw));
}

void Connection::SocketCall::fail_with(const rpc::Fault& fault) {
  if (id_) send(rpc::error_line(*id_, fault));
}

void Connection::SocketCall::notify(std::string_view method, Json params) {
  params["request"] = id_.value_or(Json());
  send(rpc::notification_line(method, to_text(params)));
}

void Connection::SocketCall::notify_each(std::string_view method, std::string_view name,
                                         std::string_view lines) {
  const std::string opening = "{" + to_text(name) + ":";
  const std::string closing = R"(,"request":)" + to_text(id_.value_or(Json())) + "}";
  std::string text;
  for (const std::string& line : split(lines, '\n')) {
    text += rpc::notification_line(method, opening + line + closing);
  }
  send(std::move(text));
}

bool Connection::SocketCall::is_abandoned() const {
  const auto connection = connection_.lock();
  return !connection || !connection->socket_ || connection->is_hung_up_;
}

std::size_t Connection::SocketCall::unsent_bytes() const {
  const auto connection = connection_.lock();
  return connection ? connection->unsent_bytes() : 0;
}

bool Connection::SocketCall::is_alone() const {
  const auto connection = connection_.lock();
  return id_ && !is_abandoned() && connection->calls_.size() == 1 && connection->unsent_.size() == 0;
}

std::pair<Fd, std::string> Connection::SocketCall::take_over(const Json& result) {
  on_abandoned = nullptr;
  return {connection_.lock()->release(),
          rpc::result_opening(id_.value_or(Json())) + to_text(result) + rpc::kResultClosing};
}

void Connection::SocketCall::when_drained(std::function<void()> callback) {
  const auto connection = connection_.lock();
  if (!connection || !connection->socket_) return;
  connection->when_drained_.push_back(std::move(callback));
  if (!connection->is_blocked_) connection->flush();
}

}  // namespace sandboxd
