#include "supervisor/host/cgroup_meter.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/sys/files.h"
#include "wire/launcher.h"

namespace sandboxd {
namespace {

constexpr int kFoldersEach = wire::kSessionCgroupsFd - wire::kJobCgroupsFd;

CgroupFolders folders_from(int first) {
  struct statfs memory {};
  return {first, first + 1, first + 2, first + 3,
          ::fstatfs(first + 1, &memory) == 0 && memory.f_type == CGROUP_SUPER_MAGIC};
}

std::uint64_t number_after(std::string_view text, std::string_view key) {
  return leading_number(line_value(text, key).value_or("")).value_or(0);
}

}  // namespace

const CgroupFolders& CgroupFolders::of(bool is_session) {
  static const CgroupFolders kOfJobs = folders_from(wire::kJobCgroupsFd);
  static const CgroupFolders kOfSessions = folders_from(wire::kSessionCgroupsFd);
  return is_session ? kOfSessions : kOfJobs;
}

std::vector<int> CgroupFolders::all() {
  std::vector<int> folders;
  for (int fd = wire::kJobCgroupsFd; fd < wire::kSessionCgroupsFd + kFoldersEach; ++fd) folders.push_back(fd);
  return folders;
}

Result<int> CgroupMeter::open(File file) const {
  Fd& opened = files_.at(file);
  if (opened) return opened.get();
  const bool is_v1 = folders_.has_v1_memory;
  // In the order of File.
  const std::array<std::pair<int, const char*>, kFiles> places{{
      {folders_.unified, "/cpu.stat"},
      {folders_.cpu, "/cpu.stat"},
      {folders_.unified, "/cpu.pressure"},
      {folders_.memory, is_v1 ? "/memory.max_usage_in_bytes" : "/memory.peak"},
      {folders_.memory, is_v1 ? "/memory.oom_control" : "/memory.events"},
      {folders_.pids, "/pids.current"},
      {folders_.pids, "/pids.events"},
      {folders_.memory, is_v1 ? "/memory.usage_in_bytes" : "/memory.current"},
      {folders_.memory, "/memory.stat"},
      {folders_.memory, "/memory.kmem.usage_in_bytes"},
      {folders_.memory, "/memory.kmem.tcp.usage_in_bytes"},
  }};
  const auto [folder, path] = places.at(file);
  opened = TRY(open_at(folder, name_ + path, O_RDONLY));
  return opened.get();
}

void CgroupMeter::open() const {
  for (const File file : {cpu_usage, memory_peak, memory_events, process_count, process_events}) {
    std::ignore = open(file);  // it is tried again when it is read
  }
}

std::string CgroupMeter::text(File file) const {
  const std::size_t size = file == memory_kinds ? 4 * kKiB : kKiB;
  const Result<int> opened = open(file);
  return opened ? read_at(*opened, 0, size).value_or("") : "";
}

std::uint64_t CgroupMeter::number(File file, std::string_view key) const {
  return key.empty() ? leading_number(text(file)).value_or(0) : number_after(text(file), key);
}

std::uint64_t CgroupMeter::processes() const {
  const Result<int> file = open(process_count);
  if (file) return number(process_count);
  const bool is_removed = file.error().code == ENOENT || file.error().code == ENODEV;
  return is_removed ? 0 : UINT64_MAX;
}

std::uint64_t CgroupMeter::refused_processes() const { return number(process_events, "max"); }

std::chrono::microseconds CgroupMeter::cpu_time() const {
  return std::chrono::microseconds(number(cpu_usage, "usage_usec"));
}

// Each version of cgroups has one of the two.
std::chrono::microseconds CgroupMeter::throttled_time() const {
  const std::string figures = text(cpu_throttling);
  return std::chrono::microseconds(number_after(figures, "throttled_usec") +
                                   (number_after(figures, "throttled_time") / 1000));
}

// `full` leaves out the time in which the cgroup's processes waited only for each other.
std::optional<std::chrono::microseconds> CgroupMeter::cpu_wait_time() const {
  const std::string figures = text(cpu_pressure);
  const std::string_view full = line_value(figures, "full").value_or("");
  const auto total = leading_number(full.substr(full.rfind('=') + 1));
  return total ? std::optional(std::chrono::microseconds(*total)) : std::nullopt;
}

std::uint64_t CgroupMeter::peak_memory_bytes() const { return number(memory_peak); }

// The pages of a tmpfs are not on the lists of file pages.
std::uint64_t CgroupMeter::held_memory_bytes() const {
  const std::string kinds = text(memory_kinds);
  const auto of_kind = [&](std::string_view kind) { return number_after(kinds, kind); };
  std::uint64_t held = number(memory_use);
  if (!folders_.has_v1_memory) {
    return held -
           std::min(held, of_kind("active_file") + of_kind("inactive_file") + of_kind("slab_reclaimable"));
  }
  held -= std::min(held, of_kind("total_active_file") + of_kind("total_inactive_file"));
  // V1 does not say how much of the kernel's own memory is cache, such as of file names. What is more than
  // processes of this size would need is taken for that, until the kernel has tried to free it and failed.
  const std::uint64_t of_kernel = std::min(held, number(kernel_memory));
  const std::uint64_t needed = std::min(of_kernel, (held - of_kernel) / 2);
  if (needed < of_kernel && number(memory_events, "under_oom") == 0) held -= of_kernel - needed;
  return held + unlimited_socket_bytes();
}

std::uint64_t CgroupMeter::unlimited_socket_bytes() const {
  return folders_.has_v1_memory ? number(socket_memory) : 0;
}

std::uint64_t CgroupMeter::memory_kills() const { return number(memory_events, "oom_kill"); }

// This fails only where the cgroup is gone.
void CgroupMeter::set_yielding(bool is_yielding) const {
  std::ignore = write_setting(name_ + "/cpu.idle", is_yielding ? "1" : "0", folders_.cpu);
}

Result<> CgroupMeter::set_frozen(bool is_frozen) const {
  return write_setting(name_ + "/cgroup.freeze", is_frozen ? "1" : "0", folders_.unified);
}

bool CgroupMeter::is_frozen() const {
  return number_after(read_file(name_ + "/cgroup.events", folders_.unified).value_or(""), "frozen") == 1;
}

}  // namespace sandboxd
