#include "supervisor/session/connection_step.h"

#include "base/sys/files.h"

namespace sandboxd {

Checked<> ConnectionStep::check_alone(const Call& call) {
  if (call.is_alone()) return {};
  return refuse(Cause::invalid_message,
                "session.connect takes over its connection, so it must be the only open call there");
}

void ConnectionStep::advance() {
  if (has_begun()) return;
  const Checked<> recorded = audited(context_.audit.try_record(event("session.connect", {{"port", port_}})));
  if (!recorded) return give_up(recorded.error());
  mark_begun();
  server_ = context_.cell().start(
      {.kind = ProcessOrder::Kind::connection, .plan = &context_.plan, .port = port_}, *this);
  timer_.after(std::chrono::seconds(30), [this] {
    give_up({Cause::connection_refused,
             "the server on port " + std::to_string(port_) + " accepted nothing for 30 s", "/port"});
  });
}

void ConnectionStep::on_ready() {
  if (const auto alone = check_alone(*call_); !alone) {
    return timer_.after({}, [this, alone] { give_up(alone.error()); });
  }
  timer_.cancel();
  auto [socket, answer] = call_->take_over({{"id", context_.id}, {"port", port_}});
  caller_ = Watch(context_.loop, std::move(socket));
  for_caller_.add(std::move(answer));
  send_to_caller();
  read_from_caller();
}

void ConnectionStep::read_from_caller() {
  std::string bytes;
  is_input_over_ = !read_available(caller_.fd(), bytes, 256 * kKiB);
  if (!bytes.empty()) context_.note_use();
  sent_bytes_ += bytes.size();
  for_server_.add(std::move(bytes));
  send_to_server();
}

// A server that reads no more may still have something to say.
void ConnectionStep::send_to_server() {
  if (!server_ || !caller_) return;
  const Outflow::Progress progress = server_->write(CellProcess::Inlet::input, for_server_);
  if (progress == Outflow::Progress::drained && !is_input_over_) {
    return caller_.when_readable([this] { read_from_caller(); });
  }
  if (progress == Outflow::Progress::drained) server_->close_input();
  // What a caller sent before it hung up is passed on first, unless the server never takes it.
  const auto patience = std::chrono::seconds(progress == Outflow::Progress::blocked ? 30 : 0);
  if (progress == Outflow::Progress::blocked && !has_hung_up(caller_.fd())) return;
  caller_.when_hung_up([this, patience] { timer_.after(patience, [this] { finish(); }); });
}

bool ConnectionStep::on_output(Stream /*stream*/, std::string_view bytes) {
  if (!caller_) return false;
  received_bytes_ += bytes.size();
  for_caller_.add(std::string(bytes));
  send_to_caller();
  return false;
}

void ConnectionStep::send_to_caller() {
  const Outflow::Progress progress = for_caller_.write_to(caller_.fd());
  if (progress == Outflow::Progress::blocked) return caller_.when_writable([this] { send_to_caller(); });
  if (progress == Outflow::Progress::drained && server_) return server_->resume_output();
  timer_.after({}, [this] { finish(); });
}

void ConnectionStep::on_end(ProcessEnd end) {
  server_.reset();
  if (caller_) return send_to_caller();
  if (end.failure) return give_up({end.failure->cause, end.failure->detail});
  give_up({Cause::connection_refused,
           "nothing in the session listens on port " + std::to_string(port_) + " of its loopback", "/port"});
}

void ConnectionStep::cancel(Ending ending) {
  if (is_done()) return;
  caller_ ? finish() : give_up({Cause::session_ended, "the call was cancelled " + ending.detail, "/id"});
}

void ConnectionStep::give_up(Refusal refusal) {
  timer_.cancel();
  server_.reset();
  call_->refuse(std::move(refusal));
  mark_done();
}

void ConnectionStep::finish() {
  timer_.cancel();
  server_.reset();
  caller_.close();
  context_.audit.record(
      event("session.disconnect",
            {{"port", port_}, {"sent_bytes", sent_bytes_}, {"received_bytes", received_bytes_}}));
  mark_done();
}

}  // namespace sandboxd
