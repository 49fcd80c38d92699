#pragma once

#include "supervisor/session/metered_step.h"

namespace sandboxd {

// One session.exec, or a process from process.start to its end.
class CommandStep final : public MeteredStep {
 public:
  CommandStep(Stage& stage, const std::shared_ptr<Call>& call, std::uint64_t number, Plan plan,
              SessionCall details);

  struct Input {
    std::string bytes;
    bool is_last = false;
    std::optional<std::uint64_t> offset;
    std::shared_ptr<void> queued_bytes;
  };

  // A process in the background holds no share of the CPUs.
  [[nodiscard]] bool needs_turn() const override { return !is_in_background_; }
  void advance() override;
  void take_interpreter_end(const ProcessEnd& end, bool was_ready) override;

  [[nodiscard]] std::string process_id() const { return stage_.id + "." + std::to_string(number_); }
  [[nodiscard]] bool is_in_background() const { return is_in_background_; }
  // `call` is answered once the bytes are taken.
  Checked<> write(const std::shared_ptr<Call>& call, Input input);
  Checked<> resize(TerminalSize size);
  void signal(int number);
  // The caller of process.start has caught up with the output, or has gone.
  void go_on_printing();

 protected:
  OutputPipe::Events output_events() override;
  bool halt() override;
  void wind_up(bool is_refused) override;

 private:
  Result<> start();
  void take_start(Fd terminal);
  void take_end(const ProcessEnd& end);
  void go_to_background();
  void feed();
  void release_writers();
  bool has_room();

  std::string folder_;
  std::optional<TerminalSize> terminal_size_;
  std::unique_ptr<Leash> leash_;
  Watch input_;  // a pipe, or the terminal's master
  Outflow unsent_;
  Timer unheard_pause_{stage_.loop};
  std::uint64_t written_ = 0;
  std::vector<std::pair<std::shared_ptr<Call>, std::shared_ptr<void>>>
      writers_;  // until `unsent_` has drained
  bool is_input_over_ = false, is_in_background_ = false, is_held_up_ = false, has_retried_ = false;
  std::shared_ptr<CommandStep*> self_ = std::make_shared<CommandStep*>(this);
};

}  // namespace sandboxd
