#include "supervisor/grading/evaluator.h"

#include <algorithm>

#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// So many are sent ahead, and sent again to an interpreter that replaces another.
constexpr std::size_t kCallsAhead = 512;

bool is_value(wire::Frame kind) { return kind == wire::Frame::json_part || kind == wire::Frame::text_part; }

std::chrono::nanoseconds take_time(std::string_view& fields) {
  constexpr std::uint64_t kMax = std::uint64_t{1} << 48U;  // so that the sum of all fits
  return std::chrono::nanoseconds(std::min(leading_number(wire::take_field(fields)).value_or(0), kMax));
}

}  // namespace

CaseResult result_of(const Outcome& outcome) {
  return {.kind = CaseResult::Kind::ended,
          .ending = outcome.ending,
          .wall = outcome.usage.wall,
          .cpu = outcome.usage.cpu,
          .exit_code = outcome.exit_code,
          .signal = outcome.signal,
          .exec_errno = outcome.exec_errno,
          .exception = outcome.exception};
}

Evaluator::Evaluator(EventLoop& loop, EventLoop::Owner caller, Cell& cell, const Plan& graded, Events events)
    : loop_(loop),
      caller_(caller),
      cell_(cell),
      plan_(plan_of_test(graded, Job::Role::test_calls)),
      events_(std::move(events)) {}

void Evaluator::add(std::string_view expression) { waiting_.push_back({expression}); }

void Evaluator::send() {
  if (is_halted_ || waiting_.empty()) return;
  if (!run_) {
    interpreter_ = {};
    const auto on_output = [this](Stream stream, std::string_view bytes) {
      if (stream == Stream::output) return take_output(bytes);
      if (events_.printed) events_.printed(bytes);
    };
    run_ =
        std::make_unique<Run>(loop_, caller_, cell_, ProcessOrder{ProcessOrder::Kind::test, &plan_},
                              Run::Events{.output = on_output,
                                          .has_room = events_.has_room,
                                          .ended = [this](const Outcome& outcome) { on_run_ended(outcome); }},
                              true);
  }
  if (interpreter_.sent_calls > kCallsAhead / 2 || !run_->takes_input()) return;
  const bool was_idle = interpreter_.has_loaded && interpreter_.sent_calls == 0;
  while (interpreter_.sent_calls < std::min(waiting_.size(), kCallsAhead)) {
    Call& call = waiting_[interpreter_.sent_calls++];
    run_->unsent_input().add(wire::frame_header(wire::Frame::expression, call.expression.size()));
    run_->unsent_input().borrow(call.expression);
    call.end_in_input = interpreter_.sent_bytes += sizeof(wire::FrameHeader) + call.expression.size();
  }
  run_->send_input();
  if (was_idle) run_->resume_clock();
}

void Evaluator::pause_clock() {
  if (run_) run_->pause_clock();
}

void Evaluator::resume() {
  if (!run_ || !run_->has_started()) return;
  run_->process().resume_output();
  if (!is_idle()) run_->resume_clock();
}

void Evaluator::halt(const Ending& ending) {
  is_halted_ = true;
  if (run_) run_->stop(ending);
}

// What arrives once a call's time is up is too late. After any other end, it is what came before.
bool Evaluator::is_listening() {
  const std::optional<Ending>& cause = run_->first_cause();
  return !cause || cause->status == Status::memory_limit;
}

// The job's code can write here too, so any bytes must do no more than returning a value could.
void Evaluator::take_output(std::string_view bytes) {
  Interpreter& now = interpreter_;
  now.is_lap_due = true;
  while (!bytes.empty() && is_listening()) {
    const bool is_in_header = now.header.size() < sizeof(wire::FrameHeader);
    const std::string_view piece =
        bytes.substr(0, is_in_header ? sizeof(wire::FrameHeader) - now.header.size() : now.payload_left);
    bytes.remove_prefix(piece.size());
    if (is_in_header) {
      now.header += piece;
      if (now.header.size() < sizeof(wire::FrameHeader)) break;
      now.payload_left = wire::FrameHeader::from(now.header).size;
    } else {
      now.payload_left -= piece.size();
      take_payload(piece);
    }
    if (now.payload_left == 0) end_frame();
  }
  if (now.has_loaded && waiting_.empty()) run_->pause_clock();
  send();
}

void Evaluator::take_payload(std::string_view piece) {
  Interpreter& now = interpreter_;
  if (!is_value(wire::FrameHeader::from(now.header).kind)) {
    const std::size_t limit = std::max(plan_.limits.whole(Limit::output_kib) * kKiB, kKiB);
    now.payload += piece.substr(0, limit - now.payload.size());
  } else if (now.sent_calls > 0 && !now.value_kind) {
    events_.value(piece);
  }
}

void Evaluator::end_frame() {
  Interpreter& now = interpreter_;
  const wire::Frame kind = wire::FrameHeader::from(std::exchange(now.header, {})).kind;
  const std::string payload = std::exchange(now.payload, {});
  if (is_value(kind) && !now.value_kind) now.value_kind = kind;
  if (kind == wire::Frame::waiting) now.has_loaded = true;
  if (kind == wire::Frame::exception_type) now.exception.type = payload.substr(0, 256);
  if (kind == wire::Frame::exception_message) now.exception.message = payload;
  if (kind == wire::Frame::exception_traceback) now.exception.traceback = payload;
  if (kind != wire::Frame::call_returned) return;

  // Its expression is borrowed until it has been written.
  if (now.sent_calls == 0 || waiting_.front().end_in_input > now.sent_bytes - run_->unsent_input().size()) {
    return run_->stop({Status::error, Cause::exit_code, "answered a call that it had not been given"});
  }
  std::string_view times = payload;
  CallEnd end{.result = {.kind = CaseResult::Kind::ended, .ending = {Status::ok}},
              .is_json = now.value_kind == wire::Frame::json_part,
              .claimed = Usage{.wall = take_time(times), .cpu = take_time(times)}};
  if (!now.value_kind) {
    end.result.ending = {Status::error, Cause::exit_code, "raised " + printable(now.exception.type)};
    end.result.exception = std::move(now.exception);
  }
  now.value_kind.reset();
  now.exception = {};
  if (std::exchange(now.is_lap_due, false)) {
    const Usage lap = run_->lap();
    end.result.wall = lap.wall;
    end.result.cpu = lap.cpu;
  }
  --now.sent_calls;
  end_call(std::move(end));
}

void Evaluator::end_call(CallEnd end) {
  waiting_.pop_front();
  events_.ended(std::move(end));
}

void Evaluator::on_run_ended(const Outcome& outcome) {
  run_.reset();
  CaseResult result = result_of(outcome);
  if (result.has_passed()) {
    result.ending = {Status::error, Cause::exit_code, "exited before its call had returned"};
  }
  const bool has_loaded = interpreter_.has_loaded;
  if (!waiting_.empty()) end_call({result});
  // Code that cannot be imported would fail each call in the same way.
  result.wall = result.cpu = {};
  if (result.exception) result.exception = UncaughtException{result.exception->type};
  for (std::size_t left = has_loaded ? 0 : waiting_.size(); left > 0 && !is_halted_; --left) {
    end_call({result});
  }
  send();
}

}  // namespace sandboxd
