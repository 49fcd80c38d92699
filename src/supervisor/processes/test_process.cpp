#include "supervisor/processes/test_process.h"

#include "base/sys/files.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {

TestProcess::TestProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener)
    : LocalProcess(cell, listener),
      spec_(std::move(spec)),
      reports_(spec_.is_command, cell.spec().is_writable, listener) {}

TestProcess::~TestProcess() {
  if (state_ == State::ordered || state_ == State::running) cell().case_parent().abandon_case();
}

void TestProcess::on_helpers_changed() {
  if (state_ != State::waiting || is_ending()) return;
  if (!cell().case_parent().is_idle()) return cell().case_parent().revive();
  if (const auto ordered = order(); !ordered) end_soon(failed_end(ordered.error().message));
}

Result<> TestProcess::order() {
  SocketPair sockets = TRY(make_socket_pair(SOCK_STREAM));
  std::vector<Fd> fds = TRY(open_output_pipes());
  fds.insert(fds.begin(), std::move(sockets.theirs));
  if (!spec_.has_input_file) {
    Pipe input = TRY(make_shared_pipe());
    fds.push_back(std::move(input.read));
    write_to(Watch(cell().loop(), std::move(input.write)));
  }
  state_ = State::ordered;
  runner_ = std::make_unique<FrameStream>(Watch(cell().loop(), std::move(sockets.ours)));
  send_setup();
  runner_->listen({[this](wire::Frame kind) { return listener().max_report_bytes(kind); },
                   std::bind_front(&TestProcess::on_frame, this)});
  cell().case_parent().start_case(std::move(fds));
  return {};
}

void TestProcess::send_setup() {
  runner_->write(spec_.setup, [this] { send_setup(); });
}

// The start is told first, though it comes by another way.
bool TestProcess::on_output(Stream stream, std::string_view bytes) {
  if (state_ == State::ordered) runner_->catch_up();
  return LocalProcess::on_output(stream, bytes);
}

void TestProcess::on_frame(wire::Frame kind, std::optional<std::string> payload) {
  if (state_ == State::running) {
    if (!reports_.take(kind, std::move(payload))) runner_->close();
  } else if (kind == wire::Frame::started && payload) {
    state_ = State::running;
    listener().on_start(start_time_in(*payload), spec_.starts_fresh);
  }
}

void TestProcess::stop() { state_ == State::waiting ? end_soon({}) : cell().case_parent().kill_case(); }

void TestProcess::on_interpreter_end(const ProcessEnd& end, bool /*was_ready*/) {
  if (runner_) runner_->catch_up();
  ProcessEnd how = end;
  // A signal may be one that an earlier case has arranged for.
  if (state_ != State::running && !how.failure && !how.signal) {
    how = {.failure = cell().case_parent().failure_to_start("it ended before its first line")};
  }
  reports_.add_to(how);
  state_ = State::ended;
  this->end(std::move(how));
}

}  // namespace sandboxd
