#include "supervisor/store/disk_budget.h"

#include <sys/vfs.h>

#include <utility>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kMaxKeptFree = 2048 * kMiB;
constexpr std::int64_t kRoomForNewCell = 8 << 20;
// Cells are looked at again before they could fill the room at this speed.
constexpr std::int64_t kBytesPerMs = 4 << 20;

}  // namespace

std::int64_t DiskBudget::room() const {
  struct statfs host {};
  if (::fstatfs(snapshots_.folder(), &host) != 0) return 0;
  const auto block = static_cast<std::uint64_t>(host.f_bsize);
  const std::uint64_t kept_free = std::min(host.f_blocks * block / 4, kMaxKeptFree);
  const auto on_host =
      static_cast<std::int64_t>((host.f_bavail * block) - kept_free - of_cells_.unwritten_bytes);
  return limit_mib_ ? std::min(on_host, static_cast<std::int64_t>((*limit_mib_ * kMiB) - used_bytes()))
                    : on_host;
}

Checked<> DiskBudget::check_room() const {
  if (room() - static_cast<std::int64_t>(reserved_bytes_) >= kRoomForNewCell) return {};
  return refuse(Cause::host_out_of_disk,
                "the host's disk, or budget.disk_mib, has no room for another writable cell; close sessions, "
                "or delete snapshots or volumes");
}

// No cell is ended for what is only reserved, since a copy that is under way would count twice.
Checked<Reservation> DiskBudget::reserve(std::uint64_t bytes) {
  if (std::cmp_less(room(), reserved_bytes_ + bytes)) {
    return refuse(Cause::host_out_of_disk, "the host's disk, or budget.disk_mib, has no room for another " +
                                               std::to_string((bytes / kMiB) + 1) +
                                               " MiB; close sessions, or delete snapshots or volumes");
  }
  reserved_bytes_ += bytes;
  return Reservation([this, bytes] { reserved_bytes_ -= bytes; });
}

Reservation DiskBudget::join(Member member) {
  const auto entry = entries_.insert(entries_.end(), {std::move(member)});
  if (!timer_.pending()) timer_.after(20ms, [this] { look(); });
  return Reservation([this, entry] {
    of_cells_.bytes -= entry->bytes;
    entries_.erase(entry);
  });
}

// While no cell grows, none is ended: something else has then filled the disk.
void DiskBudget::look() {
  Entry* largest = nullptr;
  bool has_any_grown = false;
  of_cells_ = {};
  for (Entry& entry : entries_) {
    const DiskUse use = entry.member.use();
    has_any_grown = std::exchange(entry.bytes, use.bytes) < use.bytes || has_any_grown;
    of_cells_ = {of_cells_.bytes + use.bytes, of_cells_.unwritten_bytes + use.unwritten_bytes};
    if (!entry.is_evicted && (largest == nullptr || entry.bytes > largest->bytes)) largest = &entry;
  }
  if (entries_.empty()) return;
  const std::int64_t left = room();
  const auto least_pause = std::max<Clock::duration>(20ms, 200us * entries_.size());
  timer_.after(std::clamp<Clock::duration>(left / kBytesPerMs * 1ms, least_pause, 2s), [this] { look(); });
  if (left >= 0 || !has_any_grown || largest == nullptr || Clock::now() < next_eviction_) return;
  next_eviction_ = Clock::now() + 500ms;  // for the host to have its blocks back
  largest->is_evicted = true;
  largest->member.evict(Ending::fault(
      Cause::host_out_of_disk,
      "the host's disk, or budget.disk_mib, ran out, and this was the largest writable cell, at " +
          std::to_string(largest->bytes / kMiB) + " MiB"));
}

}  // namespace sandboxd
