#include "inside/agent/job_cgroup.h"

#include <algorithm>

#include "base/sys/files.h"
#include "confine/mounts.h"

namespace sandboxd {
namespace {

std::string file_of_job(const char* name) { return std::string("/cgroup/job/") + name; }

std::uint64_t number_in(const std::string& path, std::string_view key) {
  const std::string text = read_file(path).value_or("");
  return leading_number(line_value(text, key).value_or("")).value_or(0);
}

}  // namespace

std::uint64_t figure_of(pid_t process, std::string_view key) {
  return number_in("/proc/" + std::to_string(process) + "/status", key);
}

Result<JobCgroup> JobCgroup::make(bool is_in_vm) {
  TRY(is_in_vm ? mount_new("cgroup2", "/cgroup", 0, "") : mount_new("cgroup", "/cgroup", 0, "pids"));
  if (is_in_vm) TRY(write_setting("/cgroup/cgroup.subtree_control", "+memory +pids"));
  TRY(make_folders("/cgroup/job"));
  JobCgroup made;
  made.is_in_vm_ = is_in_vm;
  made.process_count_ = TRY(open_at(AT_FDCWD, file_of_job("pids.current"), O_RDONLY));
  return made;
}

Result<Fd> JobCgroup::open_entrance() { return open_at(AT_FDCWD, file_of_job("cgroup.procs"), O_WRONLY); }

Result<> JobCgroup::limit(std::uint64_t processes, std::uint64_t memory_bytes) const {
  if (is_in_vm_) TRY(write_setting(file_of_job("memory.max"), std::to_string(memory_bytes)));
  return write_setting(file_of_job("pids.max"), std::to_string(processes));
}

// gVisor makes the text anew only after a seek.
std::uint64_t JobCgroup::processes() const {
  ::lseek(process_count_.get(), 0, SEEK_SET);
  return leading_number(read_once(process_count_.get(), 32).value_or("")).value_or(0);
}

std::optional<std::uint64_t> JobCgroup::refused_processes() const {
  return is_in_vm_ ? std::optional(number_in(file_of_job("pids.events"), "max")) : std::nullopt;
}

std::uint64_t JobCgroup::memory_kills() const {
  return is_in_vm_ ? number_in(file_of_job("memory.events"), "oom_kill") : 0;
}

pid_t JobCgroup::largest_process() {
  std::pair<std::uint64_t, pid_t> largest;
  for (const std::string& line : split(read_file(file_of_job("cgroup.procs")).value_or(""), '\n')) {
    const auto process = static_cast<pid_t>(leading_number(line).value_or(0));
    largest = std::max(largest, {figure_of(process, "VmRSS:"), process});
  }
  return largest.second;
}

}  // namespace sandboxd
