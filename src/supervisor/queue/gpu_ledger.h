#pragma once

#include <list>
#include <memory>

#include "base/loop/event_loop.h"
#include "base/sys/reservation.h"
#include "contract/catalog.h"

namespace sandboxd {

struct GpuDemand {
  std::size_t count = 0, share = 1;
  std::shared_ptr<const ActivePolicy> policy;  // it lists those that will do
  Clock::time_point since;

  [[nodiscard]] const std::vector<Gpu>& choices() const { return policy->listing.gpus; }
};

// Who holds which GPU. Policies may know one by different names, so it goes by their nodes.
class GpuLedger {
 public:
  // The places of those that it could have now, the least shared first. Too few if it must wait.
  [[nodiscard]] std::vector<std::size_t> choose(const GpuDemand& demand) const;
  [[nodiscard]] bool fits(const GpuDemand& demand) const { return choose(demand).size() == demand.count; }
  Reservation hold(const GpuDemand& demand, const std::vector<std::size_t>& chosen);
  // Meanwhile later, smaller demands leave its GPUs alone, or a stream of them would keep it waiting for
  // ever.
  Reservation wait(const GpuDemand& demand);

  [[nodiscard]] std::size_t grants() const { return holds_.size(); }

 private:
  struct Hold {
    Gpu gpu;
    std::size_t share = 1;
  };

  // Nothing if it is full.
  [[nodiscard]] std::optional<std::size_t> holders_of(const Gpu& gpu, std::size_t share) const;
  [[nodiscard]] bool is_kept_for_another(const Gpu& gpu, const GpuDemand& demand) const;

  std::list<Hold> holds_;
  std::multimap<Clock::time_point, GpuDemand> large_waiters_;
};

}  // namespace sandboxd
