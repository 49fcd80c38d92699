#pragma once

#include <optional>

#include "supervisor/queue/turn.h"
#include "supervisor/run/cpu_gauge.h"

namespace sandboxd {

// What one session takes of the host. In the foreground it works for its caller, and holds the CPUs that it
// uses during a turn. In the background it holds none, and yields them to other work.
class HostShare {
 public:
  // `grant` is its first turn. `cell` gives null while it has none.
  HostShare(EventLoop& loop, Admission& admission, const Demand& demand, Grant grant,
            std::function<Cell*()> cell, std::function<void()> on_granted);

  [[nodiscard]] const Turn& turn() const { return turn_; }
  // The turn may be granted before this returns.
  void request_turn() { turn_.request(); }
  // Follows the use of the turn, if it has one.
  void gauge_turn();
  void stop_gauging() { gauge_.reset(); }
  // `may_grow` says whether a request may yet add to its memory.
  void end_turn(bool may_grow);
  Reservation take_memory() { return turn_.take_memory(); }

  void go_to_foreground();
  // To be called now and then. Between turns it goes to the background, unless it `is_in_use`.
  void look(bool is_in_use, bool may_grow);

 private:
  EventLoop& loop_;
  Admission& admission_;
  CallerId caller_;
  std::function<Cell*()> cell_;
  Turn turn_;
  std::optional<CpuGauge> gauge_;

  Reservation foreground_, background_;
  bool is_yielding_ = false;
  Clock::time_point looked_at_;
  std::optional<std::chrono::microseconds> cpu_at_look_;  // if it has had no turn since
};

}  // namespace sandboxd
