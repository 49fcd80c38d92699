#pragma once

#include <cstdint>
#include <map>

#include "contract/classification.h"
#include "wire/guest.h"

namespace sandboxd {

// Whose kernel a job runs on, from the weakest boundary to the strongest.
enum class Isolation : std::uint8_t { namespaces, gvisor, microvm };

inline Names isolation_names() { return {"namespaces", "gvisor", "microvm"}; }
inline std::string name_of(Isolation tier) {
  return std::string(isolation_names().at(std::to_underlying(tier)));
}

inline Checked<Isolation> parse_isolation(const Field& field) {
  const Names names = isolation_names();
  return static_cast<Isolation>(std::ranges::find(names, TRY(field.one_of(names, "namespaces"))) -
                                names.begin());
}

// The tier that the configuration demands from each classification up.
using MinIsolation = std::map<Classification, Isolation>;

// A guest's cgroup holds its runtime too, so it has room beyond the job's limits. That is all that a job can
// gain by taking over its kernel.
constexpr std::uint64_t runtime_memory_mib(Isolation tier, std::uint64_t of_job) {
  if (tier == Isolation::namespaces) return 0;
  return tier == Isolation::gvisor ? 256 : wire::vm_memory_mib(of_job) + wire::kQemusMib - of_job;
}

// gVisor has a process with a few threads on the host for each of the guest's.
constexpr std::uint64_t host_processes(Isolation tier, std::uint64_t of_job) {
  if (tier == Isolation::namespaces) return of_job;
  return 256 + (tier == Isolation::gvisor ? 4 * of_job : 0);
}

}  // namespace sandboxd
