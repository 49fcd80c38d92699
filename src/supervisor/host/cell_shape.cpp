#include "supervisor/host/cell_shape.h"

namespace sandboxd {

CellShape CellShape::of(const Plan& plan) {
  CellShape shape{plan.limits.whole(Limit::disk_mib), plan.limits.whole(Limit::cpus), plan.job.datasets};
  for (std::size_t index = 0; index < plan.volume_ids.size(); ++index) {
    shape.volumes += " " + plan.job.volumes[index] + "=" + plan.volume_ids[index];
  }
  for (const std::size_t place : plan.gpus) shape.gpus |= std::uint64_t{1} << place;
  shape.isolation = plan.policy->rules.isolation;
  if (shape.isolation == Isolation::microvm) shape.vm_memory_mib = plan.limits.whole(Limit::memory_mib);
  if (!plan.environment) return shape;
  shape.has_memory = plan.is_from_memory();
  shape.root = plan.image_digest();
  if (const auto& from = plan.environment->from) {
    for (const std::string& id : from->layers()) shape.root += " " + id;
  }
  return shape;
}

CellShape CellShape::usual_under(const ActivePolicy& policy) {
  const Limits& limits = policy.rules.limits;
  return {limits.whole(Limit::disk_mib),
          limits.whole(Limit::cpus),
          {},
          policy.rules.is_writable ? policy.listing.image_digest : "",
          {},
          policy.rules.isolation,
          policy.rules.isolation == Isolation::microvm ? limits.whole(Limit::memory_mib) : 0};
}

wire::CgroupLimits cgroup_limits(const Limits& limits, Isolation tier, bool is_session) {
  const std::uint64_t memory_mib = limits.whole(Limit::memory_mib);
  return {memory_mib + runtime_memory_mib(tier, memory_mib),
          host_processes(tier, limits.whole(Limit::processes)), limits.millicpus(), is_session ? 1U : 0U};
}

}  // namespace sandboxd
