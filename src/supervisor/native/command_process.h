#pragma once

#include <memory>

#include "supervisor/native/command_handle.h"
#include "supervisor/native/native_process.h"

namespace sandboxd {

// A command in a session, which the keeper starts. It is ordered again, once, if the keeper turns out to have
// died before it.
class CommandProcess final : public NativeProcess {
 public:
  CommandProcess(NativeCell& cell, const ProcessOrder& order, Listener& listener);

  void signal(int number) override;
  void resize(TerminalSize size) override;
  void stop() override;

  void on_helpers_changed() override;
  void on_interpreter_end(const ProcessEnd& end, bool was_ready) override;

 private:
  Result<> order();
  void on_executed(Fd terminal);
  void on_command_end(const CommandEnd& end);
  void kill();

  const Plan& plan_;
  std::string folder_;
  std::optional<TerminalSize> terminal_size_;
  std::unique_ptr<CommandHandle> handle_;  // once it is ordered
  bool is_stopped_ = false, has_retried_ = false;
  Timer patience_timer_;
};

}  // namespace sandboxd
