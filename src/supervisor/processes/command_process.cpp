#include "supervisor/processes/command_process.h"

#include <sys/ioctl.h>
#include <termios.h>

#include <csignal>

#include "base/sys/files.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {

CommandProcess::CommandProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener)
    : LocalProcess(cell, listener), spec_(std::move(spec)), patience_timer_(cell.loop()) {}

void CommandProcess::on_helpers_changed() {
  if (handle_ || is_ending()) return;
  if (!cell().helpers().has_keeper()) return cell().helpers().revive();
  if (const auto ordered = order(); !ordered) end_soon(failed_end(ordered.error().message));
}

Result<> CommandProcess::order() {
  using Kind = wire::KeeperOrder::Kind;
  wire::KeeperOrder order{Kind::command};
  std::vector<Fd> streams;
  Pipe input;
  if (spec_.has_terminal) {
    order = {.kind = Kind::terminal, .rows = spec_.terminal.rows, .columns = spec_.terminal.columns};
  } else {
    input = TRY(make_shared_pipe());
    streams = TRY(open_output_pipes());
    streams.insert(streams.begin(), std::move(input.read));
  }
  handle_ = TRY(cell().helpers().start_command(order, spec_.setup.text(), std::move(streams),
                                               {std::bind_front(&CommandProcess::on_executed, this),
                                                std::bind_front(&CommandProcess::on_command_end, this)}));
  listener().on_start(Clock::now(), true);
  if (input.write) write_to(Watch(cell().loop(), std::move(input.write)));
  return {};
}

void CommandProcess::on_executed(Fd terminal) {
  if (spec_.has_terminal) {
    auto copy = duplicate(terminal.get());
    unsigned number = 0;  // only a terminal's master has one
    if (!copy || ::ioctl(copy->get(), TIOCGPTN, &number) != 0) {
      return end_soon(failed_end("the terminal did not arrive"));
    }
    write_to(Watch(cell().loop(), std::move(*copy)));
    read_from(Stream::output, Watch(cell().loop(), std::move(terminal)));
  }
  listener().on_ready();
}

void CommandProcess::on_command_end(const CommandEnd& end) {
  // Nothing of its input has been read, but an upload could not be sent again.
  if (end.is_order_lost && !is_stopped_ && !spec_.uploads_input && !std::exchange(has_retried_, true)) {
    handle_.reset();
    start_over();
    cell().helpers().clear();
    return on_helpers_changed();  // the cell may have been cleared already
  }
  this->end(end.explained(spec_.user, spec_.folder));
}

void CommandProcess::on_interpreter_end(const ProcessEnd& end, bool was_ready) {
  // The cell's new first process, which would have started the keeper, has died.
  if (!handle_ && !was_ready && !cell().helpers().has_keeper()) end_soon(end);
}

void CommandProcess::resize(TerminalSize size) {
  const winsize window{size.rows, size.columns};
  ::ioctl(input_fd(), TIOCSWINSZ, &window);  // fails only if the terminal has been closed
}

// The signals of a terminal's keys go to whatever runs in its foreground.
bool CommandProcess::press_key(int signal) {
  if (!spec_.has_terminal || (signal != SIGINT && signal != SIGQUIT && signal != SIGTSTP)) return false;
  if (::ioctl(input_fd(), TIOCSIG, signal) == 0) return true;
  // gVisor lacks that request, so there the key is typed.
  termios modes{};
  if (errno != ENOTTY || ::tcgetattr(input_fd(), &modes) != 0 || (modes.c_lflag & ISIG) == 0) return false;
  const std::size_t other_key = signal == SIGQUIT ? VQUIT : VSUSP;
  return ::write(input_fd(), &modes.c_cc[signal == SIGINT ? VINTR : other_key], 1) == 1;
}

void CommandProcess::signal(int number) {
  if (!handle_ || press_key(number)) return;
  number == SIGKILL ? kill() : handle_->signal(number);
}

void CommandProcess::stop() {
  is_stopped_ = true;
  handle_ ? kill() : end_soon({});
}

void CommandProcess::kill() {
  handle_->signal(SIGKILL);
  if (!patience_timer_.pending()) {
    cell().enclosure().after_unfrozen(patience_timer_, kHelperPatience, [this] { cell().helpers().clear(); });
  }
}

}  // namespace sandboxd
