#pragma once

#include <chrono>
#include <set>

#include "contract/field.h"
#include "contract/image_settings.h"

namespace sandboxd {

// A device of the host's CDI files.
struct Gpu {
  std::string name;
  std::set<std::uint64_t> nodes;  // the numbers of those that its own entry lists
  bool is_mig = false;
  Variables variables;

  // Whether they are the same hardware, or one is a part of the other. Two MIG instances of one GPU are not.
  [[nodiscard]] bool overlaps(const Gpu& other) const;
};

// A policy's `gpus`.
struct GpuRules {
  std::vector<std::string> allow;  // globs
  std::size_t max = 1, share = 1;
  std::optional<std::chrono::duration<double>> idle_time;

  static Checked<GpuRules> parse(const Field& field);
  // As `contract.gpus` has it.
  [[nodiscard]] const char* sharing_of(const Gpu& gpu) const;
};

// Adds the driver's folders to PATH and LD_LIBRARY_PATH, where `variables` has them.
Variables with_driver_folders(Variables variables);

}  // namespace sandboxd
