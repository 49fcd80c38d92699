#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "supervisor/cell/cell.h"
#include "supervisor/processes/background_output.h"
#include "supervisor/processes/enclosure.h"
#include "supervisor/processes/frame_stream.h"

namespace sandboxd {

// The first process of a job with cases. It runs none of the job's code: it forks for each case, ends what
// that has left running, and tells how it exited.
//
//   starting -> idle <-> busy -> clearing -> down -> starting
//
// A case that must be stopped, or that kills the parent, takes every process of the cell with it. The
// template then forks a new parent into the cell, whose files stay.
class CaseParent {
 public:
  struct Order {
    bool may_fork = false;  // otherwise each parent becomes a case itself
    std::string restart_frames;
    std::uint64_t memory_mib = 0;
  };
  struct Events {
    std::function<void()> changed;                          // it may be idle, or down
    std::function<void(const ProcessEnd& end)> case_ended;  // also if no new parent could be had for it
    std::function<void(Ending ending)> broken;
  };

  // `stream` is that of the cell's first process, which has started.
  CaseParent(EventLoop& loop, Enclosure& cell, BackgroundOutput& background, Order order, Events events,
             std::unique_ptr<FrameStream> stream);

  [[nodiscard]] bool is_idle() const { return state_ == State::idle; }
  // `changed` follows once it is idle.
  void revive();
  // It must be idle. See wire::Frame::fork_case.
  void start_case(std::vector<Fd> fds);
  // `case_ended` follows, if one is running.
  void kill_case();
  // Without that.
  void abandon_case();
  // Why a case ended before it began.
  [[nodiscard]] Ending failure_to_start(const std::string& why) const;

  void on_first_exit(const ProcessEnd& end);
  // The cell is ending.
  void halt();

 private:
  enum class State : std::uint8_t { starting, idle, busy, clearing, down, halted };

  void set_up_new_first_process();
  void adopt(std::unique_ptr<FrameStream> stream);
  void on_frame(wire::Frame kind, const std::optional<std::string>& payload);
  void end_case(const ProcessEnd& end);
  void clear();

  Enclosure& cell_;
  BackgroundOutput& background_;
  Order order_;
  Events events_;
  State state_ = State::starting;
  bool is_replacement_ = false;
  std::unique_ptr<FrameStream> stream_;
  std::unique_ptr<ProcessEnd> end_of_case_;  // to be told once the cell is empty
  Timer timer_;
};

}  // namespace sandboxd
