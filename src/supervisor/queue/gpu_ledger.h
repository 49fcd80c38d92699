#pragma once

#include <list>
#include <memory>

#include "base/sys/reservation.h"
#include "contract/plan.h"

namespace sandboxd {

struct GpuDemand {
  std::size_t count = 0, share = 1;
  std::shared_ptr<const ActivePolicy> policy;  // it lists those that will do

  static GpuDemand of(const Plan& plan);
  [[nodiscard]] const std::vector<Gpu>& choices() const { return policy->listing.gpus; }
};

// Who holds which GPU. Policies may know one by different names, so it goes by their nodes.
class GpuLedger {
 public:
  // The places of those that it could have now, the least shared first. Too few if it must wait. It leaves
  // `oldest` its GPUs if that is harder to meet, or a stream of easy demands would keep it waiting for ever.
  [[nodiscard]] std::vector<std::size_t> choose(const GpuDemand& demand, const GpuDemand* oldest) const;
  [[nodiscard]] bool fits(const GpuDemand& demand, const GpuDemand* oldest) const {
    return choose(demand, oldest).size() == demand.count;
  }
  Reservation hold(const GpuDemand& demand, const std::vector<std::size_t>& chosen);

  [[nodiscard]] std::size_t grants() const { return holds_.size(); }

 private:
  struct Hold {
    Gpu gpu;
    std::size_t share = 1;
  };

  // Nothing if it is full.
  [[nodiscard]] std::optional<std::size_t> holders_of(const Gpu& gpu, std::size_t share) const;

  std::list<Hold> holds_;
};

}  // namespace sandboxd
