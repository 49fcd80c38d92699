#pragma once

#include "contract/outcome.h"
#include "supervisor/cell.h"

namespace sandboxd {

// Measures what a cell has used and met since a moment: the start of its job, or of a session's call.
class Gauge {
 public:
  static Gauge of_job(Cell& cell);
  static Gauge from_now(Cell& cell);

  [[nodiscard]] Clock::duration cpu_time() const { return cell_->parts().meter.cpu_time() - cpu_; }
  [[nodiscard]] bool saw_memory_kill() const { return cell_->parts().meter.memory_kills() > memory_kills_; }
  // Gives that kill its status and cause. The kernel counts it the same whether the limit or the host's
  // memory ran out.
  [[nodiscard]] std::pair<Status, std::string> memory_ending(const Limits& limits) const;
  // When the limits on time must next be looked at, or the one that is reached. The kernel has no limit on a
  // cgroup's total CPU time.
  [[nodiscard]] Result<Clock::duration, Status> next_look(const Limits& limits, Clock::duration wall) const;

  void note_disk(Outcome& outcome) const;
  // `outcome` has its status and its wall time.
  void finish(Outcome& outcome) const;

 private:
  explicit Gauge(Cell& cell) : cell_(&cell) {}

  Cell* cell_;
  std::chrono::microseconds cpu_{}, throttled_{};
  std::uint64_t memory_kills_ = 0, refused_processes_ = 0;
  Denials denials_;
};

inline constexpr Clock::duration kWatchPeriod = std::chrono::milliseconds(20);

}  // namespace sandboxd
