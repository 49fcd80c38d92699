#include "contract/gpus.h"

#include <algorithm>

#include "wire/realm.h"

namespace sandboxd {

bool Gpu::overlaps(const Gpu& other) const {
  return std::ranges::includes(nodes, other.nodes) || std::ranges::includes(other.nodes, nodes);
}

Checked<GpuRules> GpuRules::parse(const Field& field) {
  TRY(field.has_only({"allow", "max", "share", "idle_s"}));
  GpuRules rules;
  rules.allow = TRY(field["allow"].texts());
  if (rules.allow.empty()) {
    return field["allow"].wrong(R"(must list CDI devices, such as "nvidia.com/gpu=*")");
  }
  rules.max = TRY(field["max"].whole(1, wire::kMaxGpus, 1));
  rules.share = TRY(field["share"].whole(1, 1000, 1));
  if (field["idle_s"]) rules.idle_time.emplace(TRY(field["idle_s"].number(0.001, 1e9)));
  return rules;
}

const char* GpuRules::sharing_of(const Gpu& gpu) const {
  if (share > 1) return "time_sliced";
  return gpu.is_mig ? "mig" : "exclusive";
}

Variables with_driver_folders(Variables variables) {
  const std::string driver = wire::kDriverFolder;
  if (variables.contains("PATH")) variables["PATH"] += ":" + driver + "/bin";
  // First, since images bring stubs and older builds of the driver's libraries.
  if (const auto found = variables.find("LD_LIBRARY_PATH"); found != variables.end()) {
    found->second = driver + "/lib" + (found->second.empty() ? "" : ":" + found->second);
  }
  return variables;
}

}  // namespace sandboxd
