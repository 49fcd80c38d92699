#pragma once

#include "supervisor/cell/cell.h"
#include "supervisor/host/cgroup_meter.h"
#include "supervisor/host/launcher_link.h"

namespace sandboxd {

// Orders to the mounter of one writable cell, which go by way of the launcher.
class DiskLink {
 public:
  DiskLink(EventLoop& loop, LauncherLink& link, std::uint64_t cell, const CgroupMeter& cgroup)
      : link_(link), cell_(cell), cgroup_(cgroup), timer_(loop) {}

  // As Cell's three. This one destroys the cell.
  void save(const SaveOrder& order, SaveOrder::Done done);
  void snapshot(const SaveOrder& order, SaveOrder::Done done);
  void keep_after_crash(const std::string& snapshot);

  // As Enclosure's.
  void after_unfrozen(Timer& timer, Clock::duration delay, std::function<void()> callback) const;

  // Both may lead to the end of this object. The second does so from the event loop.
  void on_report(Packet report);
  void on_cell_gone();

 private:
  void copy_once_frozen(const SaveOrder& order);
  [[nodiscard]] Clock::duration frozen_time() const;
  void thaw();
  void finish(Result<bool> saved);

  LauncherLink& link_;
  std::uint64_t cell_;
  const CgroupMeter& cgroup_;
  SaveOrder::Done done_;
  Clock::time_point frozen_at_;
  Clock::duration earlier_frozen_time_{};
  bool is_frozen_ = false, is_gone_ = false;
  Timer timer_;
};

}  // namespace sandboxd
