#pragma once

#include <memory>
#include <optional>

#include "contract/plan.h"
#include "supervisor/cell.h"
#include "supervisor/frame_stream.h"
#include "supervisor/session/background.h"
#include "supervisor/session/leash.h"
#include "wire/session.h"

namespace sandboxd {

// A session's interpreter and keeper, and their replacement when they die.
//
// The cell's first process starts the keeper, where the policy allows processes, and is then the interpreter.
// While the keeper lives, it starts any later interpreter, and commands go on. Without it, the cell is
// cleared of processes and gets a new first one:
//
//   up -> clearing -> down -> restarting -> up
class Crew {
 public:
  // None may destroy the crew.
  struct Events {
    std::function<void()> changed;
    // Its stream is still there. One that `was_ready` for calls may have had none.
    std::function<void(const ProcessEnd& end, bool was_ready)> interpreter_ended;
    std::function<void(const std::string& cause)> broken;  // the cell is of no more use
  };

  // The cell's first process has just said `started`.
  Crew(EventLoop& loop, const Plan& plan, Cell& cell, Background& background, Events events);

  // From the cell.
  void greet_new_first_process();
  void take_receipt();  // for an interrupt
  void take_first_exit(const ProcessEnd& end);

  [[nodiscard]] bool is_clearing() const { return state_ == State::clearing; }
  [[nodiscard]] bool has_keeper() const { return keeper_ && is_keeper_ready_; }
  [[nodiscard]] bool has_idle_interpreter() const;
  // Whether the interpreter is being killed.
  [[nodiscard]] bool is_doomed() const { return is_clearing() || (interpreter_ && interpreter_->is_killed); }
  [[nodiscard]] std::uint64_t own_processes() const;
  // Null without an interpreter.
  FrameStream* interpreter() { return interpreter_ ? &interpreter_->stream : nullptr; }

  // Starts what is missing. `changed` or `interpreter_ended` follows.
  void revive();
  // `parts` are frames, and `streams` the rest of the order's fds.
  Result<std::unique_ptr<Leash>> start_command(const wire::KeeperOrder& order, std::string_view parts,
                                               std::vector<Fd> streams, Leash::Events events);
  void interrupt(std::int32_t newest_spared_pid);
  void kill_interpreter();
  // Kills every process of the session.
  void clear();

 private:
  enum class State : std::uint8_t { up, clearing, down, restarting };
  struct Interpreter {
    explicit Interpreter(Watch watch) : socket(std::move(watch)) {}

    Watch socket;
    FrameStream stream{socket};
    std::unique_ptr<Leash> leash;  // unless it is the cell's first process
    std::int32_t pid = 0;          // once it is ready
    bool is_killed = false;
  };

  void adopt_first_process();
  void adopt_interpreter(Fd socket);
  void hear_interpreter(wire::Frame kind, const std::optional<std::string>& payload);
  Result<> hand_over_keeper();
  Result<> start_interpreter();
  bool is_cell_lost();
  void end_interpreter(const ProcessEnd& end);
  void await_emptiness(Clock::time_point give_up_at);

  EventLoop& loop_;
  const Plan& plan_;
  Cell& cell_;
  Background& background_;
  Events events_;
  State state_ = State::up;
  std::optional<Channel> keeper_;
  std::optional<Interpreter> interpreter_;
  bool is_keeper_ready_ = false;
  std::size_t interrupts_under_way_ = 0;
  Timer deadline_, receipt_deadline_;
};

// How long a helper that the session's code may have stopped is waited for, before the cell is cleared.
inline constexpr auto kHelperPatience = std::chrono::seconds(5);

}  // namespace sandboxd
