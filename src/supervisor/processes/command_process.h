#pragma once

#include <memory>

#include "supervisor/processes/command_handle.h"
#include "supervisor/processes/local_process.h"

namespace sandboxd {

// A command in a session, which the keeper starts. It is ordered again, once, if the keeper turns out to have
// died before it.
class CommandProcess final : public LocalProcess {
 public:
  CommandProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener);

  void signal(int number) override;
  void resize(TerminalSize size) override;
  void stop() override;

  void on_helpers_changed() override;
  void on_interpreter_end(const ProcessEnd& end, bool was_ready) override;

 private:
  Result<> order();
  void on_executed(Fd terminal);
  void on_command_end(const CommandEnd& end);
  bool press_key(int signal);
  void kill();

  ProcessSpec spec_;
  std::unique_ptr<CommandHandle> handle_;  // once it is ordered
  bool is_stopped_ = false, has_retried_ = false;
  Timer patience_timer_;
};

}  // namespace sandboxd
