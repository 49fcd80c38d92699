#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/sys/fd.h"
#include "confine/cgroup_place.h"
#include "wire/launcher.h"

namespace sandboxd {

// A folder beneath the daemon's own cgroup in each hierarchy, and the cells' cgroups in it. The daemon has
// one for jobs and one for sessions.
class CgroupTree {
 public:
  // v2 gives controllers to the children of a cgroup only if it has no processes. Ours has others than us,
  // which are not those of our container.
  static bool is_crowded(const CgroupPlaces& places);
  // Also removes what dead daemons left.
  static Result<std::unique_ptr<CgroupTree>> create(const CgroupPlaces& places);

  CgroupTree() = default;
  CgroupTree(const CgroupTree&) = delete;
  CgroupTree& operator=(const CgroupTree&) = delete;
  ~CgroupTree();

  // `supervisor` may then freeze a cell. Of sessions, it may also cap the memory of the whole, and make it or
  // a cell yield its CPUs.
  Result<> delegate_to(uid_t supervisor, bool has_sessions);
  // As in wire::kJobCgroupsFd. Their files can be read through them.
  Result<std::vector<Fd>> open_folders() const;

  Result<> make(const std::string& cell, const wire::CgroupLimits& limits) const;
  Result<> set_limits(const std::string& cell, const wire::CgroupLimits& limits) const;
  // A single-threaded process joins by writing 0 to each.
  Result<std::vector<Fd>> open_entrances(const std::string& cell) const;
  Result<Fd> open_killer(const std::string& cell) const;
  Result<> check_member(const std::string& cell, std::string_view membership) const;
  // Fails with EBUSY while a process is left.
  Result<> remove(const std::string& cell) const;

 private:
  struct Branch {
    std::string path;
    Fd folder;  // locked, which tells other daemons that it is in use
    bool unified = false;
  };
  Result<std::size_t> branch_at(const CgroupPlace& place);
  Result<> limit_memory(const std::string& cell, std::uint64_t bytes) const;
  Result<> limit_cpu(const std::string& cell, std::uint64_t millicpus) const;

  std::string name_;
  std::vector<Branch> branches_;  // the first is v2's
  std::size_t memory_ = 0, pids_ = 0, cpu_ = 0;
  uid_t delegate_ = 0;
  bool has_sessions_ = false;
};

struct CgroupTrees {
  std::unique_ptr<CgroupTree> jobs, sessions;
};

}  // namespace sandboxd
