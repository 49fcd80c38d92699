#pragma once

#include <chrono>
#include <map>
#include <string>

#include "contract/caller.h"
#include "contract/destination.h"
#include "contract/isolation.h"
#include "wire/paths.h"

namespace sandboxd {

// What all running jobs together may be granted.
struct Budget {
  double cpus = 0;
  std::uint64_t memory_mib = 0;
  bool is_strict = false;                 // a job or call holds all of its limits, used or not
  std::optional<std::uint64_t> disk_mib;  // for writable roots and snapshots

  [[nodiscard]] Json to_json() const;
};

struct AuditRules {
  std::string key_file;  // without one, there are no checkpoints
  std::chrono::duration<double> checkpoint_period{};
  std::uint64_t file_bytes = 0;
  std::optional<std::uint64_t> max_bytes;
  std::optional<std::chrono::duration<double>> retention;
};

// The daemon's own configuration file.
struct Config {
  struct TrustedKey {
    std::string file;
    std::vector<std::string> policies;  // globs
  };

  CallerList admins, approvers;  // besides root
  CallerList gateways;
  Budget budget;
  std::uint64_t store_mib = 0;  // for each caller
  std::chrono::duration<double> drain_time{}, approval_time{};
  std::uint64_t package_cache_mib = 0;
  std::optional<Url> upstream_proxy;
  std::string ca_file;
  std::map<std::string, TrustedKey> trusted_keys;
  std::vector<std::string> store_key_files;
  AuditRules audit;
  MinIsolation min_isolation;
  std::vector<std::string> cdi_folders{"/etc/cdi", "/var/run/cdi"};
  bool emulates_microvms = false;
};

// `host` is the budget where the file gives none.
Checked<Config> parse_config(std::string_view text, Budget host);

}  // namespace sandboxd
