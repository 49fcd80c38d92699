#include "supervisor/queue/gpu_ledger.h"

#include <algorithm>

namespace sandboxd {

GpuDemand GpuDemand::of(const Plan& plan) {
  const std::optional<GpuRules>& rules = plan.policy->rules.gpus;
  return plan.job.gpus > 0 && rules ? GpuDemand{plan.job.gpus, rules->share, plan.policy} : GpuDemand{};
}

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

std::vector<std::size_t> GpuLedger::choose(const GpuDemand& demand, const GpuDemand* oldest) const {
  if (demand.count == 0) return {};
  const bool yields = oldest != nullptr && (oldest->count > demand.count || oldest->share < demand.share);
  std::multimap<std::size_t, std::size_t> by_holders;
  for (std::size_t place = 0; place < demand.choices().size(); ++place) {
    const Gpu& gpu = demand.choices()[place];
    const std::optional<std::size_t> holders = holders_of(gpu, demand.share);
    const auto overlaps = [&](const Gpu& wanted) { return wanted.overlaps(gpu); };
    if (holders && !(yields && std::ranges::any_of(oldest->choices(), overlaps))) {
      by_holders.emplace(*holders, place);
    }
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

}  // namespace sandboxd
