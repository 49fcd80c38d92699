#pragma once

#include <chrono>
#include <string>

#include "contract/caller.h"

namespace sandboxd {

// What all running jobs together may be granted.
struct Budget {
  double cpus = 0;
  std::uint64_t memory_mib = 0;
};

// The daemon's own configuration file.
struct Config {
  CallerList admins;  // besides root
  Budget budget;
  std::uint64_t store_mib = 0;  // for each caller
  std::chrono::duration<double> drain_time{};
};

// `host` is the budget where the file gives none.
Checked<Config> parse_config(std::string_view text, Budget host);

}  // namespace sandboxd
