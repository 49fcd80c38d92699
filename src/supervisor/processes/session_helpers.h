#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "supervisor/processes/background_output.h"
#include "supervisor/processes/command_handle.h"
#include "supervisor/processes/enclosure.h"
#include "supervisor/processes/frame_stream.h"
#include "supervisor/processes/spec.h"
#include "wire/session.h"

namespace sandboxd {

// How long a helper that the session's code may have stopped is waited for, before the cell is cleared.
inline constexpr auto kHelperPatience = std::chrono::seconds(5);

// A session's interpreter and keeper, and their replacement when they die.
//
// The cell's first process starts the keeper, where the policy allows processes, and is then the interpreter.
// While the keeper lives, it starts any later interpreter, and commands go on. Without it, the cell is
// cleared of processes and gets a new first one. In a writable cell the first process is the keeper, and
// there is no interpreter until code needs one.
//
//   up -> clearing -> down -> restarting -> up
class SessionHelpers {
 public:
  struct Order {
    const CellSpec& spec;
    std::string restart_frames;  // they set up each new first process
  };

  struct Events {
    std::function<void()> changed;
    // Its stream is still there.
    std::function<void(const ProcessEnd& end, bool was_ready)> interpreter_ended;
    std::function<void(Ending ending)> broken;  // the cell is of no more use
  };

  SessionHelpers(EventLoop& loop, Enclosure& cell, BackgroundOutput& background, Order order, Events events);

  // The cell's first process has just said `started` on this.
  void adopt_started(std::unique_ptr<FrameStream> stream);
  void on_first_exit(const ProcessEnd& end);

  [[nodiscard]] bool is_clearing() const { return state_ == State::clearing; }
  [[nodiscard]] bool has_keeper() const { return keeper_ && is_keeper_ready_; }
  [[nodiscard]] bool has_idle_interpreter() const;
  [[nodiscard]] bool takes_requests() const {
    return order_.spec.is_writable ? has_keeper() : has_idle_interpreter();
  }
  // Whether the interpreter is being killed.
  [[nodiscard]] bool is_doomed() const;
  [[nodiscard]] std::uint64_t process_count() const;
  // Null without an interpreter.
  FrameStream* interpreter() { return interpreter_ ? interpreter_->stream.get() : nullptr; }

  // The interpreter has begun a call, so it has something to lose.
  void note_variables() { has_variables_ = true; }
  void note_lost_interpreter();
  [[nodiscard]] std::uint64_t lost_interpreters() const { return lost_interpreters_; }

  // Starts what is missing. `changed` or `interpreter_ended` follows.
  void revive();
  // `parts` are frames, and `streams` the rest of the order's fds.
  Result<std::unique_ptr<CommandHandle>> start_command(const wire::KeeperOrder& order, std::string_view parts,
                                                       std::vector<Fd> streams, CommandHandle::Events events);
  void interrupt(std::int32_t newest_spared_pid);
  // Gives false if it is busy, or has run nothing.
  bool ask_interpreter_to_leave();
  void kill_interpreter();
  // Kills every process of the session.
  void clear();
  // The cell has been killed, and nothing is replaced any more.
  void halt();

 private:
  enum class State : std::uint8_t { up, clearing, down, restarting, halted };
  struct Interpreter {
    std::unique_ptr<FrameStream> stream;
    std::unique_ptr<CommandHandle> command;  // unless it is the cell's first process
    std::int32_t pid = 0;                    // once it is ready
    bool is_killed = false;
    std::optional<Ending> failure;  // it has said that it cannot run the code
  };

  void set_up_new_first_process();
  void adopt_interpreter(std::unique_ptr<FrameStream> stream,
                         std::unique_ptr<CommandHandle> command = nullptr);
  void on_interpreter_frame(wire::Frame kind, const std::optional<std::string>& payload);
  Result<> hand_over_keeper();
  Result<> start_interpreter();
  void on_interrupt_done();
  bool is_cell_lost();
  void end_interpreter(const CommandEnd& end);
  void on_later_interpreter_end(const CommandEnd& end);

  EventLoop& loop_;
  Enclosure& cell_;
  BackgroundOutput& background_;
  Order order_;
  Events events_;

  State state_ = State::restarting;
  std::optional<Channel> keeper_;
  std::unique_ptr<Interpreter> interpreter_;
  bool is_keeper_ready_ = false, has_variables_ = false;
  std::uint64_t lost_interpreters_ = 0;
  std::size_t interrupts_under_way_ = 0;
  Timer deadline_, interrupt_deadline_;
};

}  // namespace sandboxd
