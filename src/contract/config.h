#pragma once

#include <chrono>
#include <string>

#include "contract/caller.h"
#include "contract/destination.h"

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
  std::uint64_t package_cache_mib = 0;
  std::optional<Url> upstream_proxy;
  std::string ca_file;
};

// `host` is the budget where the file gives none.
Checked<Config> parse_config(std::string_view text, Budget host);

}  // namespace sandboxd
