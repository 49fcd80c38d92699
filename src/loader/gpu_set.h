#pragma once

#include "contract/gpus.h"
#include "loader/cdi.h"

namespace sandboxd::loader {

// The GPUs that one policy allows, as they are on the host now.
struct GpuSet {
  std::vector<Gpu> gpus;
  std::string problem;        // why it has none, or lacks one
  std::string places, parts;  // as wire/realm.h and wire/loader.h describe them
  std::string stamp;          // it changes with any of them, and with the driver's files

  static GpuSet find(const GpuRules& rules, const CdiFiles& files);
};

}  // namespace sandboxd::loader
