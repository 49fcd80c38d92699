#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/sys/result.h"

namespace sandboxd {

// A process's cgroup in one hierarchy.
struct CgroupPlace {
  std::string mount;    // where the hierarchy is mounted
  std::string folder;   // the cgroup, at or beneath `mount`
  bool unified = true;  // cgroup v2
};

// On a pure v2 host all four are the same. On a hybrid host, v2 only kills and counts CPU time.
struct CgroupPlaces {
  CgroupPlace unified, memory, pids, cpu;
};

// On v2, a daemon moves from its cgroup into this child of one of its branches there.
constexpr const char* kDaemonLeaf = "daemon";
bool is_daemons_branch(const std::string& name);

// From the texts of /proc/PID/cgroup and /proc/PID/mountinfo. A process in a daemon's leaf, as is one that
// `kubectl exec` starts, gets the cgroup that the daemon came from.
Result<CgroupPlaces> find_cgroup_places(std::string_view membership, std::string_view mounts);
Result<CgroupPlaces> own_cgroup_places();

struct Capacity {
  double cpus = 0;
  std::uint64_t memory_mib = 0;
};
// What the machine has, or less where a cgroup above us says so.
Capacity host_capacity(const CgroupPlaces& places);

}  // namespace sandboxd
