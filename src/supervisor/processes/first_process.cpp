#include "supervisor/processes/first_process.h"

#include "base/sys/files.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {
namespace {

Ending refusal_to_start(std::string_view payload) {
  const auto error_number = static_cast<int>(leading_number(wire::take_field(payload)).value_or(0));
  const std::string field(wire::take_field(payload));
  const std::string subject(payload);
  const Refusal refusal =
      field == "/user" ? unknown_user(subject) : file_refusal("make", subject, error_number, field);
  return Ending::refused(Status::error, refusal, refusal.message);
}

}  // namespace

FirstProcess::FirstProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener)
    : LocalProcess(cell, listener),
      unread_(cell.enclosure().take_streams()),
      runner_(std::make_unique<FrameStream>(std::move(unread_.runner))),
      first_frames_(std::move(spec.setup)),
      reports_(spec.is_command, cell.spec().is_writable, listener),
      leave_timer_(cell.loop()) {
  write_to(std::move(unread_.input));
}

Outflow::Progress FirstProcess::write(Inlet inlet, Outflow& bytes) {
  if (inlet == Inlet::input) return LocalProcess::write(inlet, bytes);
  if (!runner_) return Outflow::Progress::broken;
  const auto go_on = [this] { listener().on_writable(Inlet::setup); };
  Outflow::Progress progress = runner_->write(first_frames_, go_on);
  if (progress == Outflow::Progress::drained) progress = runner_->write(bytes, go_on);
  if (unread_.output) begin_reading();  // only now, so that the runner is waking up meanwhile
  return progress;
}

void FirstProcess::begin_reading() {
  if (cell().spec().is_session || cell().spec().has_cases) {
    cell().background().adopt(unread_.output.release());
    cell().background().adopt(unread_.errors.release());
  } else {
    read_from(Stream::output, std::move(unread_.output));
    read_from(Stream::errors, std::move(unread_.errors));
  }
  runner_->listen({[this](wire::Frame kind) { return listener().max_report_bytes(kind); },
                   std::bind_front(&FirstProcess::on_frame, this)});
}

void FirstProcess::catch_up_on_start() {
  if (state_ == State::placing_files) runner_->catch_up();
}

// The start is told first, though it comes by another way.
bool FirstProcess::on_output(Stream stream, std::string_view bytes) {
  catch_up_on_start();
  return LocalProcess::on_output(stream, bytes);
}

void FirstProcess::on_frame(wire::Frame kind, std::optional<std::string> payload) {
  using wire::Frame;
  if (state_ == State::placing_files) {
    if (kind == Frame::setup_failed && payload) end_.failure = Ending::fault(Cause::setup_failed, *payload);
    if (kind == Frame::cannot_start && payload) end_.failure = refusal_to_start(*payload);
    if (kind == Frame::started && payload) on_started(*payload);
    return;
  }
  if (!reports_.take(kind, std::move(payload)) && runner_) runner_->close();
}

void FirstProcess::on_started(const std::string& payload) {
  state_ = State::running;
  const Clock::time_point when = start_time_in(payload);
  cell().enclosure().note_delivery(std::clamp(when, ordered_at_, Clock::now()) - ordered_at_);
  const bool is_fresh = payload.ends_with("fresh");
  listener().on_start(when, is_fresh);
  if (!cell().is_live()) return;
  if (cell().spec().is_session) cell().start_helpers(std::move(runner_));
  if (cell().spec().has_cases) {
    cell().start_case_parent(std::move(runner_), is_fresh);
    listener().on_ready();
  }
}

void FirstProcess::note_exit(const ProcessEnd& status) {
  if (state_ == State::placing_files) {
    if (!end_.failure) {
      end_.failure = Ending::fault(Cause::cell_lost, "the interpreter ended before the job began");
    }
    return;
  }
  end_.exit_code = status.exit_code;
  end_.signal = status.signal;
  end_.when = status.when;
}

void FirstProcess::on_helpers_changed() {
  if (state_ != State::running || !cell().helpers().takes_requests()) return;
  state_ = State::serving;
  listener().on_ready();
}

// While the session serves, its interpreter is replaced when a call next needs one.
void FirstProcess::on_interpreter_end(const ProcessEnd& /*end*/, bool /*was_ready*/) {
  if (state_ == State::serving) return;
  if (state_ == State::running) {
    const std::vector<std::string> lines = split(cell().background().take(), '\n');
    end_.failure = Ending{Status::error, Cause::interpreter_failed, lines.empty() ? "" : lines.back()};
  }
  cell().kill();
}

// Files that a session's code has left open are flushed if its interpreter may leave by itself.
void FirstProcess::stop() {
  constexpr auto kMaxTimeToLeave = std::chrono::seconds(2);
  const bool is_worth_it = state_ == State::serving && cell().is_live() && cell().spec().keeps_files;
  if (!is_worth_it || !cell().helpers().ask_interpreter_to_leave()) return cell().kill();
  state_ = State::leaving;
  cell().enclosure().after_unfrozen(leave_timer_, kMaxTimeToLeave, [this] { cell().kill(); });
}

void FirstProcess::end_with_cell(bool is_empty) {
  if (runner_) runner_->catch_up();
  reports_.add_to(end_);
  if (!is_empty) {
    end_.failure = Ending::fault(Cause::unkillable, "the job's processes did not end when they were killed");
  }
  end(std::move(end_));
}

}  // namespace sandboxd
