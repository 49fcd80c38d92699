#include "supervisor/queue/open_sessions.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

// Parts of the cap. Past the first, new work waits. Past the second, a session ends.
constexpr double kRoomyPart = 0.85, kFullPart = 0.92;
static_assert(kFullPart < SessionGroup::kFreePart);
constexpr std::uint64_t kMinCapMib = 64;  // spare cells are under it too
constexpr auto kLookPeriod = 100ms, kLookPeriodNearCap = 20ms;
// The kernel frees a cell's files a moment after the cell has gone.
constexpr auto kTimeToFree = 200ms;
// So that a stream of short jobs does not switch the sessions back and forth.
constexpr auto kTimeToNextJob = 1s;

std::uint64_t scaled(std::uint64_t mib, double factor) {
  return static_cast<std::uint64_t>(static_cast<double>(mib) * factor);
}

}  // namespace

Reservation OpenSessions::join(Member member) {
  const auto place = members_.insert(members_.end(), std::move(member));
  if (members_.size() == 1) {
    least_room_mib_ = room_mib_;
    cap_at(room_mib_);
    timer_.after(kLookPeriodNearCap, [this] { look(); });
  }
  return Reservation([this, place] {
    members_.erase(place);
    if (members_.empty()) measure();
  });
}

void OpenSessions::measure() { used_mib_ = empty() ? 0 : (group_.memory_bytes() + kMiB - 1) / kMiB; }

bool OpenSessions::fit_in(std::uint64_t room_mib) const { return used_mib_ <= scaled(room_mib, kRoomyPart); }

void OpenSessions::set_room(std::uint64_t room_mib) {
  room_mib_ = room_mib;
  least_room_mib_ = std::min(least_room_mib_, room_mib);
  if (!empty() && room_mib < cap_mib_) cap_at(room_mib);
}

// If the budget has been lowered beneath what sessions use, they keep that but cannot grow.
void OpenSessions::cap_at(std::uint64_t room_mib) {
  const std::uint64_t in_use_mib = std::min(cap_mib_, scaled(used_mib_, 1 / kRoomyPart));
  cap_mib_ = std::max({room_mib, in_use_mib, kMinCapMib});
  group_.cap_memory(cap_mib_ * kMiB);
}

void OpenSessions::look() {
  measure();
  update_yielding();
  if (!empty()) {
    const bool is_near_cap = used_mib_ > cap_mib_ / 2;
    // Otherwise the next of a stream of jobs would only lower it again.
    cap_at(is_near_cap ? room_mib_ : least_room_mib_);
    least_room_mib_ = room_mib_;
    timer_.after(is_near_cap ? kLookPeriodNearCap : kLookPeriod, [this] { look(); });
    if (used_mib_ > scaled(cap_mib_, kFullPart) && dying_ == 0 && Clock::now() >= next_eviction_) evict_one();
  }
  on_measured_();
}

// Callers have equal shares, so the one who uses most is furthest over.
void OpenSessions::evict_one() {
  struct Use {
    std::uint64_t bytes = 0, largest_bytes = 0;
    const Member* largest = nullptr;
  };
  std::map<CallerId, Use> uses;
  for (const Member& member : members_) {
    const std::uint64_t bytes = member.memory_bytes();
    Use& use = uses[member.caller];
    use.bytes += bytes;
    if (bytes >= use.largest_bytes) use = {use.bytes, bytes, &member};
  }
  const Use most = std::ranges::max(std::views::values(uses), {}, &Use::bytes);
  ++dying_;
  most.largest->evict("the host has " + std::to_string(cap_mib_) +
                          " MiB of memory for sessions, and they have filled it. This session, at " +
                          std::to_string(most.largest_bytes / kMiB) +
                          " MiB, was the largest of the caller who used most",
                      Reservation([this] {
                        --dying_;
                        next_eviction_ = Clock::now() + kTimeToFree;
                      }));
}

Reservation OpenSessions::count_computing_job() {
  ++computing_jobs_;
  update_yielding();
  return Reservation([this] {
    --computing_jobs_;
    jobs_expected_until_ = Clock::now() + kTimeToNextJob;
  });
}

// Its end takes effect at the next look, so that a stream of calls does not switch back and forth either.
Reservation OpenSessions::count_foreground_work() {
  ++foreground_work_;
  update_yielding();
  return Reservation([this] { --foreground_work_; });
}

// Never without jobs, since sessions would then give way only to the host's other programs.
void OpenSessions::update_yielding() {
  const bool has_jobs = computing_jobs_ > 0 || Clock::now() < jobs_expected_until_;
  const bool yields = has_jobs && foreground_work_ == 0 && !empty();
  if (std::exchange(is_yielding_, yields) != yields) group_.set_yielding(yields);
}

}  // namespace sandboxd
