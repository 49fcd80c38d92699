#pragma once

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "contract/caller.h"
#include "contract/config.h"
#include "contract/gpus.h"
#include "contract/isolation.h"
#include "contract/job.h"

namespace sandboxd {

// "data", "data@sha256:..." or "sha256:...".
struct ImageReference {
  std::string name, digest;

  static std::optional<ImageReference> parse(std::string_view text);
};

struct Policy {
  struct Allow {
    bool subprocess = true, sockets = true, native_code = true;
    std::vector<std::string> programs;
  };

  struct Dataset {
    std::string path;  // on the host
    Classification classification{};
  };

  struct Snapshots {
    std::uint64_t max_mib = 0;  // for each caller
    std::chrono::duration<double> retention{};
    std::vector<std::string> from_policies;  // globs, besides its own name
  };

  struct Volume {
    std::uint64_t size_mib = 0;
    bool is_shared = false;  // otherwise each caller has its own
    Classification classification{};
  };

  // Which results are stored although their caller has been given them.
  enum class Keeping : std::uint8_t { none, failed, all };

  std::string owner;
  std::string base;  // the name of the one that it extends, whose fields it has taken in
  ImageReference image;
  Isolation isolation{};
  bool is_writable = false, has_any_user = false, allows_debuggers = false;
  std::vector<std::string> images;  // globs of further names
  std::optional<Snapshots> snapshots;
  bool starts_fresh = false;
  std::vector<std::string> preload;
  std::string warm_up;                // Python source
  std::string warm_up_path;           // until the loader has put that file's text in its place
  std::optional<CallerList> callers;  // without a list, whoever can reach the socket
  Limits limits, ceilings;            // both complete
  Allow allow;
  Variables variables;                         // every job's environment: ours, then the policy's
  std::vector<std::string> allowed_variables;  // globs
  std::map<std::string, Dataset> datasets;
  std::map<std::string, Volume> volumes;
  std::optional<GpuRules> gpus;
  PackageRules packages;
  NetworkRules network;
  std::map<std::string, SecretRules> secrets;
  Classification max_classification{};
  bool requires_signature = false;
  Keeping keeping{};
  std::vector<std::string> approve;
  std::size_t max_running = 0, max_queued = 0, max_sessions = 0;  // for each caller
  bool limits_running_calls = false;  // the first is the policy's own, and so counts sessions' calls too
  std::chrono::duration<double> retention{}, session_idle_time{}, session_lifetime{};
};

inline constexpr const char* kUsualPath = "/usr/local/bin:/usr/bin:/bin";
// Adds the folder in which pip puts the sandbox user's.
inline std::string with_users_scripts(const std::string& path) { return "/home/sandbox/.local/bin:" + path; }

inline std::string_view name_of(Policy::Keeping keeping) {
  return std::array{"none", "failed", "all"}.at(std::to_underlying(keeping));
}

// The defaults of per_caller follow `budget`.
Checked<Policy> parse_policy(std::string_view text, const Budget& budget = {});

}  // namespace sandboxd
