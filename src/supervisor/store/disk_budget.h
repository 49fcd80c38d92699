#pragma once

#include <list>

#include "base/sys/reservation.h"
#include "supervisor/cell/cell.h"
#include "supervisor/store/snapshots.h"
#include "supervisor/store/volumes.h"

namespace sandboxd {

// What writable cells, snapshots and volumes take of the host's disk. Cells count by what they use, since
// most use little of their limit. Some of the disk always stays free, for the audit log and the host.
class DiskBudget {
 public:
  struct Member {
    std::function<DiskUse()> use;
    std::function<void(Ending why)> evict;
  };

  DiskBudget(EventLoop& loop, const Snapshots& snapshots, const Volumes& volumes)
      : snapshots_(snapshots), volumes_(volumes), timer_(loop) {}

  void set_limit(std::optional<std::uint64_t> mib) { limit_mib_ = mib; }
  // For a new cell.
  Checked<> check_room() const;
  // For a copy that is about to be made.
  Checked<Reservation> reserve(std::uint64_t bytes);
  Reservation join(Member member);
  // As it was a moment ago.
  [[nodiscard]] std::uint64_t used_bytes() const {
    return of_cells_.bytes + snapshots_.bytes() + volumes_.bytes();
  }

 private:
  struct Entry {
    Member member;
    std::uint64_t bytes = 0;
    bool is_evicted = false;
  };

  // Less than nothing once it has been overdrawn.
  [[nodiscard]] std::int64_t room() const;
  void look();

  const Snapshots& snapshots_;
  const Volumes& volumes_;
  std::uint64_t reserved_bytes_ = 0;
  std::optional<std::uint64_t> limit_mib_;
  std::list<Entry> entries_;
  DiskUse of_cells_;
  Clock::time_point next_eviction_;
  Timer timer_;
};

}  // namespace sandboxd
