#include "supervisor/processes/local_process.h"

#include <csignal>

#include "base/sys/files.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {

LocalProcess::LocalProcess(CellProcesses& cell, Listener& listener)
    : cell_(cell), listener_(listener), end_timer_(cell.loop()) {}

LocalProcess::~LocalProcess() { cell_.forget(*this); }

void LocalProcess::write_to(Watch input) {
  input_ = std::move(input);
  if (std::exchange(input_state_, InputState::present) == InputState::awaited) {
    listener_.on_writable(Inlet::input);
  }
}

Outflow::Progress LocalProcess::write(Inlet /*inlet*/, Outflow& bytes) {
  if (input_state_ != InputState::present) {
    input_state_ = InputState::awaited;
    return Outflow::Progress::blocked;
  }
  const std::size_t offered = bytes.size();
  if (input_bytes_ < kMiB && input_bytes_ + offered >= kMiB) widen_pipe(input_.fd());
  const Outflow::Progress progress = bytes.write_to(input_.fd());
  input_bytes_ += offered - bytes.size();
  if (progress != Outflow::Progress::blocked) return progress;
  // A terminal that nothing has open any more is always ready, and never has room.
  if (has_hung_up(input_.fd())) return Outflow::Progress::broken;
  input_.when_writable([this] { listener_.on_writable(Inlet::input); });
  return progress;
}

void LocalProcess::read_from(Stream stream, Watch source) {
  outputs_.at(std::to_underlying(stream))
      .emplace(cell_.loop(), std::move(source),
               [this, stream](std::string_view bytes) { return on_output(stream, bytes); });
}

Result<std::vector<Fd>> LocalProcess::open_output_pipes() {
  std::vector<Fd> theirs;
  for (const Stream stream : kStreams) {
    Pipe pipe = TRY(make_shared_pipe());
    read_from(stream, Watch(cell_.loop(), std::move(pipe.read)));
    theirs.push_back(std::move(pipe.write));
  }
  return theirs;
}

void LocalProcess::resume_output() {
  for (std::optional<OutputPipe>& output : outputs_) {
    if (output) output->resume();
  }
}

void LocalProcess::start_over() {
  input_.close();
  input_state_ = InputState::absent;
  listener_.on_false_start();
}

void LocalProcess::end_soon(ProcessEnd how) {
  end_timer_.after({}, [this, how = std::move(how)]() mutable { end(std::move(how)); });
}

void LocalProcess::end(ProcessEnd how) {
  if (how.signal == SIGKILL && !how.failure && cell_.enclosure().has_lost_init()) {
    how.failure = init_was_killed();
  }
  cell_.forget(*this);
  for (std::optional<OutputPipe>& output : outputs_) {
    if (!output) continue;
    // What it has left running may still print there.
    Fd pipe = output->finish();
    if (cell_.is_live()) cell_.background().adopt(std::move(pipe));
  }
  listener_.on_end(std::move(how));
}

}  // namespace sandboxd
