#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "supervisor/run/run.h"

namespace sandboxd {

// How one call ended. If its status is `ok`, it has returned a value.
struct CallEnd {
  CaseResult result;  // its times are the kernel's, but may be those of several calls or of none
  bool is_json = false;
  std::optional<Usage> claimed;  // the wall and CPU time by the job's own word, if its process lives on
};

// Evaluates expressions, in order, in one interpreter that has imported a cell's main.py. That is a Run, with
// the calls as its input and their values as its output. It is replaced after a crash or a timeout.
class Evaluator {
 public:
  // None may destroy this.
  struct Events {
    std::function<void(std::string_view piece)> value;  // of the oldest call that has not ended
    std::function<void(CallEnd end)> ended;
    std::function<void(std::string_view bytes)> printed;  // optional
    std::function<bool()> has_room;                       // see Run::Events
  };

  // `graded` is the cell's plan.
  Evaluator(EventLoop& loop, EventLoop::Owner caller, Cell& cell, const Plan& graded, Events events);

  // `expression` must stay until its call has ended.
  void add(std::string_view expression);
  // Begins those that have been added.
  void send();
  void pause_clock();
  // There is room again, and the clock goes on.
  void resume();
  // The call under way ends so, and no other begins.
  void halt(const Ending& ending);
  [[nodiscard]] bool is_idle() const { return waiting_.empty(); }

 private:
  struct Call {
    std::string_view expression;
    std::uint64_t end_in_input = 0;  // once it is sent
  };

  void take_output(std::string_view bytes);
  void take_payload(std::string_view piece);
  void end_frame();
  void end_call(CallEnd end);
  void on_run_ended(const Outcome& outcome);
  [[nodiscard]] bool is_listening();

  EventLoop& loop_;
  EventLoop::Owner caller_;
  Cell& cell_;
  Plan plan_;
  Events events_;
  std::deque<Call> waiting_;
  bool is_halted_ = false;

  // What is known of the interpreter that runs now.
  struct Interpreter {
    std::size_t sent_calls = 0;  // of those that wait
    std::uint64_t sent_bytes = 0;
    bool has_loaded = false;
    bool is_lap_due = true;  // no call has ended in this piece of its output
    std::string header;      // of the frame that is arriving
    std::size_t payload_left = 0;
    std::string payload;  // unless it is a value
    std::optional<wire::Frame> value_kind;
    UncaughtException exception;
  } interpreter_;
  std::unique_ptr<Run> run_;
};

// The verdict of a case whose process has ended so, before its output is compared.
CaseResult result_of(const Outcome& outcome);

}  // namespace sandboxd
