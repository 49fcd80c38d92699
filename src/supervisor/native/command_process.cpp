#include "supervisor/native/command_process.h"

#include <sys/ioctl.h>

#include <csignal>

#include "base/sys/files.h"
#include "supervisor/cell/setup_frames.h"
#include "supervisor/native/native_cell.h"

namespace sandboxd {

CommandProcess::CommandProcess(NativeCell& cell, const ProcessOrder& order, Listener& listener)
    : NativeProcess(cell, listener),
      plan_(*order.plan),
      folder_(order.folder),
      terminal_size_(order.terminal),
      patience_timer_(cell.loop()) {}

void CommandProcess::on_helpers_changed() {
  if (handle_ || is_ending()) return;
  if (!cell().helpers().has_keeper()) return cell().helpers().revive();
  if (const auto ordered = order(); !ordered) end_soon(failed_end(ordered.error().message));
}

Result<> CommandProcess::order() {
  using Kind = wire::KeeperOrder::Kind;
  const std::string parts =
      variable_frames(plan_.job.variables) + argument_frames(plan_) + user_and_folder_frames(plan_, folder_);
  wire::KeeperOrder order{Kind::command};
  std::vector<Fd> streams;
  Pipe input;
  if (terminal_size_) {
    order = {.kind = Kind::terminal, .rows = terminal_size_->rows, .columns = terminal_size_->columns};
  } else {
    input = TRY(make_shared_pipe());
    streams = TRY(open_output_pipes());
    streams.insert(streams.begin(), std::move(input.read));
  }
  handle_ = TRY(cell().helpers().start_command(order, parts, std::move(streams),
                                               {std::bind_front(&CommandProcess::on_executed, this),
                                                std::bind_front(&CommandProcess::on_command_end, this)}));
  listener().on_start(Clock::now(), true);
  if (input.write) write_to(Watch(cell().loop(), std::move(input.write)));
  return {};
}

void CommandProcess::on_executed(Fd terminal) {
  if (terminal_size_) {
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
  if (end.is_order_lost && !is_stopped_ && !plan_.job.uploads_input && !std::exchange(has_retried_, true)) {
    handle_.reset();
    start_over();
    cell().helpers().clear();
    return on_helpers_changed();  // the cell may have been cleared already
  }
  const bool is_working_folder = plan_.environment && folder_ == ".";
  this->end(end.explained(plan_.user(), is_working_folder ? plan_.environment->folder : folder_));
}

void CommandProcess::on_interpreter_end(const ProcessEnd& end, bool was_ready) {
  // The cell's new first process, which would have started the keeper, has died.
  if (!handle_ && !was_ready && !cell().helpers().has_keeper()) end_soon(end);
}

void CommandProcess::resize(TerminalSize size) {
  const winsize window{size.rows, size.columns};
  ::ioctl(input_fd(), TIOCSWINSZ, &window);  // fails only if the terminal has been closed
}

void CommandProcess::signal(int number) {
  // The signals of a terminal's keys go to whatever runs in its foreground.
  const bool is_key = number == SIGINT || number == SIGQUIT || number == SIGTSTP;
  if (!handle_ || (is_key && terminal_size_ && ::ioctl(input_fd(), TIOCSIG, number) == 0)) return;
  number == SIGKILL ? kill() : handle_->signal(number);
}

void CommandProcess::stop() {
  is_stopped_ = true;
  handle_ ? kill() : end_soon({});
}

void CommandProcess::kill() {
  handle_->signal(SIGKILL);
  if (!patience_timer_.pending()) {
    cell().handle().disk_link().after_unfrozen(patience_timer_, kHelperPatience,
                                               [this] { cell().helpers().clear(); });
  }
}

}  // namespace sandboxd
