#pragma once

#include <string>

#include "contract/policy.h"
#include "image/store.h"
#include "loader/gpu_set.h"
#include "loader/guest_runtime.h"

namespace sandboxd::loader {

// Compiles a policy into what the launcher needs to make its realms, and sends that. `image_folders` has
// those that its writable cells may have, by digest.
Result<> report_revision(std::uint64_t revision, const std::string& text, const Policy& rules,
                         const Image& image, const std::map<std::string, std::string>& image_folders,
                         const GuestRuntime& runtime, const GpuSet& gpus);

}  // namespace sandboxd::loader
