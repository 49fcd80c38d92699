#include "confine/cgroup.h"

#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::string_view kPrefix = "sandboxd-";

std::vector<std::string> words_in(const std::string& path) {
  std::string text = read_file(path).value_or("");
  std::ranges::replace(text, '\n', ' ');
  return split(text, ' ');
}

// The v2 controllers that we need and `folder` does not yet give its children, as cgroup.subtree_control
// takes them.
std::string missing_controllers(const CgroupPlaces& places, const std::string& folder) {
  const std::vector<std::string> enabled = words_in(folder + "/cgroup.subtree_control");
  std::string missing;
  for (const auto& [name, place] :
       {std::pair{"memory", &places.memory}, {"pids", &places.pids}, {"cpu", &places.cpu}}) {
    if (place->unified && std::ranges::count(enabled, name) == 0) {
      missing.append("+").append(name).append(" ");
    }
  }
  return missing;
}

// systemd keeps its pid 1 apart, so a cgroup that has one is a container's, which is ours to divide.
bool is_containers(const std::string& folder) {
  return std::ranges::count(words_in(folder + "/cgroup.procs"), "1") > 0;
}

// In a container, its other processes come along to the leaf, and a probe may add one at any moment.
Result<> leave_and_enable(const std::string& own, const std::string& leaf, const std::string& controllers) {
  int tries = is_containers(own) ? 1000 : 1;
  TRY(make_folders(leaf));
  TRY(write_setting(leaf + "/cgroup.procs", "0"));
  while (true) {
    Result<> enabled = write_setting(own + "/cgroup.subtree_control", controllers);
    if (enabled || enabled.error().code != EBUSY || --tries == 0) return enabled;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    for (const std::string& pid : words_in(own + "/cgroup.procs")) {
      std::ignore = write_setting(leaf + "/cgroup.procs", pid);  // it may have ended
    }
  }
}

Result<> enable_controllers(const CgroupPlaces& places, const std::string& branch) {
  const std::string& own = places.unified.folder;
  if (const std::string missing = missing_controllers(places, own); !missing.empty()) {
    TRY(during("the daemon needs a cgroup of its own with memory, pids and cpu (under systemd: Delegate=yes)",
               leave_and_enable(own, branch + "/" + kDaemonLeaf, missing)));
  }
  const std::string missing = missing_controllers(places, branch);
  return missing.empty() ? Result<>{} : write_setting(branch + "/cgroup.subtree_control", missing);
}

// Best effort: what is still busy is left for the next start.
void remove_branch(const std::string& path, const Fd& folder) {
  for (const std::string& name : list_folder(folder.get()).value_or(std::vector<std::string>{})) {
    if (name != kDaemonLeaf) std::ignore = write_setting(name + "/cgroup.kill", "1", folder.get());
    for (int tries = name == kDaemonLeaf ? 1 : 100; tries > 0; --tries) {
      if (::unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR) == 0 || errno != EBUSY) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
  ::rmdir(path.c_str());
}

void remove_abandoned_branches(const std::string& parent) {
  for (const std::string& name : list_folder(parent).value_or(std::vector<std::string>{})) {
    if (!is_daemons_branch(name)) continue;
    const std::string path = parent + "/" + name;
    const auto folder = open_folder(path);
    if (folder && ::flock(folder->get(), LOCK_EX | LOCK_NB) == 0) remove_branch(path, *folder);
  }
}

Result<Fd> make_locked_folder(const std::string& path) {
  while (true) {  // another daemon may take the folder for abandoned before we hold its lock
    TRY(check(::mkdir(path.c_str(), 0711), "make the cgroup", path));
    auto folder = open_folder(path);
    if (!folder && folder.error().code == ENOENT) continue;
    if (folder) TRY(check(::flock(folder->get(), LOCK_EX), "lock", path));
    if (!folder || exists(path)) return folder;
  }
}

// For files that only some kernels have.
Result<> write_if_present(const std::string& path, std::string_view value, int folder) {
  auto written = write_setting(path, value, folder);
  return !written && written.error().code == ENOENT ? Result<>{} : written;
}

Result<> give_file(const std::string& path, const Fd& folder, uid_t owner) {
  TRY(check(::fchownat(folder.get(), path.c_str(), owner, 0, 0), "give the supervisor", path));
  return {};
}

}  // namespace

bool CgroupTree::is_crowded(const CgroupPlaces& places) {
  const std::string& own = places.unified.folder;
  return !missing_controllers(places, own).empty() && words_in(own + "/cgroup.procs").size() > 1 &&
         !is_containers(own);
}

Result<std::unique_ptr<CgroupTree>> CgroupTree::create(const CgroupPlaces& places) {
  auto tree = std::make_unique<CgroupTree>();
  tree->name_ =
      std::string(kPrefix) + std::to_string(::getpid()) + "-" + std::to_string(std::random_device{}());
  TRY(tree->branch_at(places.unified));
  tree->memory_ = TRY(tree->branch_at(places.memory));
  tree->pids_ = TRY(tree->branch_at(places.pids));
  tree->cpu_ = TRY(tree->branch_at(places.cpu));
  TRY(enable_controllers(places, tree->branches_.front().path));
  return tree;
}

Result<std::size_t> CgroupTree::branch_at(const CgroupPlace& place) {
  const std::string path = place.folder + "/" + name_;
  const auto index =
      static_cast<std::size_t>(std::ranges::find(branches_, path, &Branch::path) - branches_.begin());
  if (index == branches_.size()) {
    remove_abandoned_branches(place.folder);
    Fd folder = TRY(make_locked_folder(path));
    branches_.push_back({path, std::move(folder), place.unified});
  }
  return index;
}

CgroupTree::~CgroupTree() {
  for (const Branch& branch : branches_) remove_branch(branch.path, branch.folder);
}

Result<> CgroupTree::delegate_to(uid_t supervisor, bool has_sessions) {
  delegate_ = supervisor;
  has_sessions_ = has_sessions;
  if (!has_sessions) return {};
  const Branch& memory = branches_[memory_];
  TRY(give_file("cpu.idle", branches_[cpu_].folder, supervisor));
  TRY(give_file(memory.unified ? "memory.max" : "memory.limit_in_bytes", memory.folder, supervisor));
  if (memory.unified) return give_file("memory.high", memory.folder, supervisor);
  // At the cap, a process then waits until the supervisor has made room, as under v2's memory.high.
  TRY(write_setting("memory.oom_control", "1", memory.folder.get()));
  return write_setting("memory.swappiness", "0", memory.folder.get());
}

Result<std::vector<Fd>> CgroupTree::open_folders() const {
  std::vector<Fd> folders;
  for (const std::size_t index : {std::size_t{0}, memory_, pids_, cpu_}) {
    folders.push_back(TRY(open_at(branches_[index].folder.get(), ".", O_PATH)));
  }
  return folders;
}

Result<> CgroupTree::make(const std::string& cell, const wire::CgroupLimits& limits) const {
  for (const Branch& branch : branches_) {
    TRY(check(::mkdirat(branch.folder.get(), cell.c_str(), 0755), "make the cgroup", cell));
  }
  const Branch& memory = branches_[memory_];
  TRY(memory.unified ? write_if_present(cell + "/memory.swap.max", "0", memory.folder.get())
                     : write_setting(cell + "/memory.swappiness", "0", memory.folder.get()));
  TRY(give_file(cell + "/cgroup.freeze", branches_.front().folder, delegate_));
  if (has_sessions_) {
    TRY(give_file(cell + "/cpu.idle", branches_[cpu_].folder, delegate_));
    // It is inherited, but a cell's own limit must still kill.
    if (!memory.unified) TRY(write_setting(cell + "/memory.oom_control", "0", memory.folder.get()));
  }
  return set_limits(cell, limits);
}

Result<> CgroupTree::set_limits(const std::string& cell, const wire::CgroupLimits& limits) const {
  TRY(limit_memory(cell, limits.memory_mib * kMiB));
  if (const Branch& memory = branches_[memory_]; memory.unified) {
    TRY(write_setting(cell + "/memory.oom.group", limits.is_session != 0 ? "0" : "1", memory.folder.get()));
  }
  TRY(write_setting(cell + "/pids.max", std::to_string(limits.processes), branches_[pids_].folder.get()));
  return limit_cpu(cell, limits.millicpus);
}

Result<> CgroupTree::limit_memory(const std::string& cell, std::uint64_t bytes) const {
  const int folder = branches_[memory_].folder.get();
  const std::string value = std::to_string(bytes);
  if (branches_[memory_].unified) return write_setting(cell + "/memory.max", value, folder);
  // v1 never lets the limit with swap be below the one without, and counts socket buffers apart.
  const std::string with_swap = cell + "/memory.memsw.limit_in_bytes";
  TRY(write_if_present(with_swap, "-1", folder));
  TRY(write_setting(cell + "/memory.limit_in_bytes", value, folder));
  TRY(write_if_present(with_swap, value, folder));
  return write_if_present(cell + "/memory.kmem.tcp.limit_in_bytes", value, folder);
}

Result<> CgroupTree::limit_cpu(const std::string& cell, std::uint64_t millicpus) const {
  const int folder = branches_[cpu_].folder.get();
  const std::string quota_us = std::to_string(millicpus * 100);  // of the default period, 100 ms
  if (branches_[cpu_].unified) return write_setting(cell + "/cpu.max", quota_us, folder);
  auto written = write_setting(cell + "/cpu.cfs_quota_us", quota_us, folder);
  // v1 refuses a quota above an ancestor's, which then is the tighter limit.
  return !written && written.error().code == EINVAL ? write_setting(cell + "/cpu.cfs_quota_us", "-1", folder)
                                                    : written;
}

Result<std::vector<Fd>> CgroupTree::open_entrances(const std::string& cell) const {
  std::vector<Fd> files;
  for (const Branch& branch : branches_) {
    // Moving one's own thread through `tasks` spares v1 a lock on every process of the host.
    files.push_back(
        TRY(open_at(branch.folder.get(), cell + (branch.unified ? "/cgroup.procs" : "/tasks"), O_WRONLY)));
  }
  return files;
}

Result<Fd> CgroupTree::open_killer(const std::string& cell) const {
  return open_at(branches_.front().folder.get(), cell + "/cgroup.kill", O_WRONLY);
}

Result<> CgroupTree::check_member(const std::string& cell, std::string_view membership) const {
  const std::string ending = "/" + name_ + "/" + cell;
  const auto joined = std::ranges::count_if(split(membership, '\n'),
                                            [&](const std::string& line) { return line.ends_with(ending); });
  if (joined != std::ssize(branches_)) return fail("the job's process is not in its cgroups");
  return {};
}

Result<> CgroupTree::remove(const std::string& cell) const {
  for (const Branch& branch : branches_) {
    if (::unlinkat(branch.folder.get(), cell.c_str(), AT_REMOVEDIR) != 0 && errno != ENOENT) {
      return fail_errno("remove the cgroup", cell);
    }
  }
  return {};
}

}  // namespace sandboxd
