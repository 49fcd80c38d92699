#include "supervisor/queue/gpu_ledger.h"

#include <algorithm>

namespace sandboxd {

// The strictest of their policies counts.
std::optional<std::size_t> GpuLedger::holders_of(const Gpu& gpu, std::size_t share) const {
  std::size_t holders = 0;
  for (const Hold& hold : holds_) {
    if (!hold.gpu.overlaps(gpu)) continue;
    ++holders;
    share = std::min(share, hold.share);
  }
  return holders < share ? std::optional(holders) : std::nullopt;
}

// Only the oldest counts, so that a long queue is not walked at each step.
bool GpuLedger::is_kept_for_another(const Gpu& gpu, const GpuDemand& demand) const {
  if (large_waiters_.empty()) return false;
  const GpuDemand& oldest = large_waiters_.begin()->second;
  return oldest.since < demand.since && oldest.count > demand.count &&
         std::ranges::any_of(oldest.choices(), [&](const Gpu& wanted) { return wanted.overlaps(gpu); });
}

std::vector<std::size_t> GpuLedger::choose(const GpuDemand& demand) const {
  if (demand.count == 0) return {};
  std::multimap<std::size_t, std::size_t> by_holders;
  for (std::size_t place = 0; place < demand.choices().size(); ++place) {
    const Gpu& gpu = demand.choices()[place];
    const std::optional<std::size_t> holders = holders_of(gpu, demand.share);
    if (holders && !is_kept_for_another(gpu, demand)) by_holders.emplace(*holders, place);
  }
  std::vector<std::size_t> chosen;
  for (const auto& [holders, place] : by_holders) {
    if (chosen.size() < demand.count) chosen.push_back(place);
  }
  return chosen;
}

Reservation GpuLedger::hold(const GpuDemand& demand, const std::vector<std::size_t>& chosen) {
  std::vector<std::list<Hold>::iterator> own;
  own.reserve(chosen.size());
  for (const std::size_t place : chosen) {
    own.push_back(holds_.insert(holds_.end(), {demand.choices()[place], demand.share}));
  }
  return Reservation([this, own] {
    for (const auto& hold : own) holds_.erase(hold);
  });
}

Reservation GpuLedger::wait(const GpuDemand& demand) {
  if (demand.count < 2) return {};
  return Reservation(
      [this, own = large_waiters_.emplace(demand.since, demand)] { large_waiters_.erase(own); });
}

}  // namespace sandboxd
