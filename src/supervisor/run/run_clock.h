#pragma once

#include <optional>

#include "supervisor/cell/cell.h"

namespace sandboxd {

// The time that a run has taken, and the part of it for which others kept the run from a CPU.
class RunClock {
 public:
  // `cpus` is the run's limit. The figures of a cell in which nothing has run need not be read.
  RunClock(const Cell& cell, double cpus, bool is_cell_new);

  [[nodiscard]] bool is_running() const { return running_since_.has_value(); }
  void start(Clock::time_point when);
  void pause(Clock::time_point when);
  // Reads the cell's figures. Gives whether it has wanted a CPU since the last time.
  bool update();
  // As of the last update, nothing has been counted.
  void reset();
  // The cell's waits so far were not this run's.
  void forget_waits();

  [[nodiscard]] Clock::duration elapsed() const;
  // These three as of the last update.
  [[nodiscard]] Clock::duration stalled() const;
  [[nodiscard]] Clock::duration cpu() const { return last_.cpu - first_.cpu; }
  [[nodiscard]] Clock::duration throttled() const { return last_.throttled - first_.throttled; }
  // What counts against wall_s.
  [[nodiscard]] Clock::duration counted() const { return elapsed() - stalled(); }

 private:
  struct Figures {
    Clock::time_point when = Clock::now();
    std::chrono::microseconds cpu{}, waited{}, throttled{};
  };

  [[nodiscard]] Figures read() const;

  const Cell& cell_;
  double cpus_;
  Figures first_, last_ = first_;
  Clock::duration elapsed_{}, waited_{}, maybe_waited_{};
  std::optional<Clock::time_point> running_since_;
};

}  // namespace sandboxd
