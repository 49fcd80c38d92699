#pragma once

#include <deque>
#include <list>

#include "supervisor/services.h"
#include "supervisor/session/command_step.h"
#include "supervisor/session/turn.h"

namespace sandboxd {

// The running part of a session's life: it takes steps, gives each its turn, and ends when it is closed, idle
// or old. Execution has what comes before and after.
class Session {
 public:
  // Neither may destroy the session.
  struct Events {
    std::function<void()> opened;
    std::function<void(Status status, const std::string& cause)> over;  // asks for halt() and finish()
  };
  // A command. `step` is null once it has ended.
  struct Process {
    CommandStep* step = nullptr;
    std::shared_ptr<Awaited> result;
  };

  // The cell's first process has just said `started`.
  Session(Services services, const std::string& id, const Plan& plan, Cell& cell, Demand demand, Grant grant,
          Events events);

  Crew& crew() { return crew_; }
  [[nodiscard]] bool takes_requests() const { return state_ == State::open; }
  // Whether a call other than a process is under way.
  [[nodiscard]] bool is_busy() const;
  [[nodiscard]] Json summary() const;

  Checked<> take(const std::shared_ptr<Call>& call, SessionWork work);
  // Gives whether there was anything to interrupt.
  bool interrupt();
  std::optional<Process> find_process(const std::string& process_id);

  // Lets an idle interpreter flush its files first.
  void close(Status status, const std::string& cause);
  // Its processes are being killed.
  void halt(Status status, const std::string& cause);
  // They have gone.
  void finish();

 private:
  enum class State : std::uint8_t { opening, open, leaving, halted };

  Checked<> take_call(const std::shared_ptr<Call>& call, SessionCall details);
  Checked<> take_reply(const std::shared_ptr<Call>& call, ToolReply& reply);
  Checked<> add(const std::shared_ptr<Call>& call, std::shared_ptr<Step> step, std::size_t bytes);
  void advance_soon();
  std::shared_ptr<void> hold_up();
  void advance();
  bool drop_finished_steps();
  [[nodiscard]] std::vector<Step*> steps_in_front() const;
  void take_interpreter_end(const ProcessEnd& end, bool was_ready);
  void rest();
  void look_while_resting(Clock::duration pause);

  Services services_;
  uid_t owner_;
  Events events_;
  State state_ = State::opening;
  Background background_;
  Crew crew_;
  Stage stage_;
  Turn turn_;
  std::list<std::shared_ptr<Step>> steps_;
  std::deque<std::pair<std::string, std::shared_ptr<Awaited>>> ended_processes_;
  std::uint64_t calls_ = 0, answers_under_way_ = 0;
  bool is_advance_due_ = false;
  Clock::time_point last_active_ = Clock::now();
  std::function<void()> on_left_;
  Timer idle_, lifetime_;
  std::shared_ptr<Session*> self_ = std::make_shared<Session*>(this);
};

}  // namespace sandboxd
