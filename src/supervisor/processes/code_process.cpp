#include "supervisor/processes/code_process.h"

#include "base/sys/files.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {

CodeProcess::CodeProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener)
    : LocalProcess(cell, listener), spec_(std::move(spec)), grace_timer_(cell.loop()) {}

CodeProcess::~CodeProcess() {
  FrameStream* interpreter = cell().helpers().interpreter();
  if (interpreter != nullptr && state_ != State::waiting) interpreter->listen({});
}

void CodeProcess::on_helpers_changed() {
  SessionHelpers& helpers = cell().helpers();
  if (state_ != State::waiting || is_ending()) return;
  if (!helpers.has_idle_interpreter()) return helpers.revive();
  if (const auto sent = send(*helpers.interpreter()); !sent) end_soon(failed_end(sent.error().message));
}

Result<> CodeProcess::send(FrameStream& interpreter) {
  std::vector<Fd> pipes = TRY(open_output_pipes());
  state_ = State::sent;
  listener().on_start(Clock::now(), spec_.starts_fresh);
  if (!interpreter.send_with_fds(wire::Frame::call, std::move(pipes))) {
    cell().helpers().kill_interpreter();
    return {};
  }
  interpreter.send(spec_.setup.text());
  interpreter.listen({[this](wire::Frame kind) { return listener().max_report_bytes(kind); },
                      std::bind_front(&CodeProcess::on_frame, this)});
  return {};
}

void CodeProcess::on_frame(wire::Frame kind, std::optional<std::string> payload) {
  SessionHelpers& helpers = cell().helpers();
  const auto number = [&] {
    return static_cast<std::int32_t>(leading_number(payload.value_or("")).value_or(0) & INT32_MAX);
  };
  if (state_ == State::sent) {
    if (kind != wire::Frame::call_started) return;  // left over from between calls
    state_ = State::running;
    helpers.note_variables();
    newest_spared_pid_ = number();
    if (is_stopped_) helpers.interrupt(newest_spared_pid_);
  } else if (kind == wire::Frame::call_ended && !helpers.is_doomed()) {
    const std::string text = payload.value_or("");
    const std::chrono::nanoseconds when(leading_number(text.substr(text.find(' ') + 1)).value_or(0) &
                                        INT64_MAX);
    end({.exit_code = number() & 0xff, .when = Clock::time_point(when)});
  } else {
    listener().on_report(kind, std::move(payload));
  }
}

void CodeProcess::reply_to_tool_call(const std::string& payload) {
  FrameStream* interpreter = cell().helpers().interpreter();
  // Code that asks and does not read must not fill our memory.
  if (interpreter != nullptr && interpreter->unsent_bytes() < kMiB) {
    interpreter->send(wire::frame(wire::Frame::reply, payload));
  }
}

void CodeProcess::stop() {
  constexpr auto kInterruptGrace = std::chrono::seconds(2);
  is_stopped_ = true;
  if (state_ == State::waiting) return end_soon({});
  cell().enclosure().after_unfrozen(grace_timer_, kInterruptGrace, [this] { give_last_chance(); });
  if (state_ == State::running) cell().helpers().interrupt(newest_spared_pid_);
}

// Python sleeps through a signal that comes just before a call that blocks, so it gets a second one.
void CodeProcess::give_last_chance() {
  constexpr auto kLastChance = std::chrono::milliseconds(500);
  cell().enclosure().after_unfrozen(grace_timer_, kLastChance,
                                    [this] { cell().helpers().kill_interpreter(); });
  if (state_ == State::running) cell().helpers().interrupt(newest_spared_pid_);
}

void CodeProcess::on_interpreter_end(const ProcessEnd& end, bool was_ready) {
  SessionHelpers& helpers = cell().helpers();
  if (state_ == State::waiting && (was_ready || is_ending())) return;
  if (state_ != State::waiting) helpers.interpreter()->catch_up();
  if (state_ == State::sent && !is_stopped_ && !std::exchange(has_retried_, true)) {
    state_ = State::waiting;
    return start_over();
  }
  const bool could_not_start = end.failure && end.failure->status == Status::error;
  if (!could_not_start) helpers.note_lost_interpreter();
  // From the event loop if it was waiting, since starting it may be what found that none can be had.
  state_ == State::waiting ? end_soon(end) : this->end(end);
}

}  // namespace sandboxd
