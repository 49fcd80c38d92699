#pragma once

#include <string>
#include <vector>

#include "contract/plan.h"
#include "wire/launcher.h"

namespace sandboxd {

// What cannot be changed once a cell is made.
struct CellShape {
  std::uint64_t disk_mib = 0, cpu_count = 0;
  std::vector<std::string> datasets;
  std::string root;     // of a writable cell: its image's digest and its snapshots' ids
  std::string volumes;  // NAME=ID for each, after a blank
  Isolation isolation{};
  std::uint64_t vm_memory_mib = 0;  // the job's, in a microVM
  bool has_memory = false;          // it resumes from the memory in its snapshot
  std::uint64_t gpus = 0;           // a bit for each of its policy's GPUs

  static CellShape of(const Plan& plan);
  static CellShape usual_under(const ActivePolicy& policy);
  bool operator==(const CellShape&) const = default;
};

// A job's limits, plus what its tier's runtime needs. Unlike the shape, they can change when a cell is
// claimed.
wire::CgroupLimits cgroup_limits(const Limits& limits, Isolation tier, bool is_session);

}  // namespace sandboxd
