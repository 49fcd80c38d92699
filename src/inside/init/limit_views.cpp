#include "inside/init/limit_views.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/sys/files.h"
#include "confine/mounts.h"

namespace sandboxd {
namespace {

constexpr const char* kCpuFolder = "/sys/devices/system/cpu/";
constexpr const char* kCgroupFolder = "/sys/fs/cgroup/";
constexpr const char* kFolderForProc = "/sys/sandboxd/";

std::string meminfo_of(std::uint64_t memory_mib) {
  std::string text;
  const auto add = [&](std::string_view names, std::uint64_t kib) {
    for (const std::string& name : split(names, ' ')) {
      const std::string amount = std::to_string(kib);
      constexpr std::size_t kWidth = 23;
      text += name + ":" + std::string(kWidth - name.size() - amount.size(), ' ') + amount + " kB\n";
    }
  };
  add("MemTotal MemFree MemAvailable", memory_mib * kKiB);
  add("Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Shmem Slab SReclaimable", 0);
  return text;
}

// As one package, each of whose cores has one thread.
std::string cpuinfo_of(const std::string& processor, std::uint64_t count) {
  const std::vector<std::string> lines = split(processor, '\n');
  std::string text;
  for (std::uint64_t cpu = 0; cpu < count; ++cpu) {
    const std::map<std::string_view, std::uint64_t> numbers{
        {"processor", cpu}, {"core id", cpu},    {"apicid", cpu},     {"initial apicid", cpu},
        {"physical id", 0}, {"siblings", count}, {"cpu cores", count}};
    for (const std::string_view line : lines) {
      const auto own = numbers.find(line.substr(0, line.find('\t')));
      text += own == numbers.end() ? line : line.substr(0, line.find(':'));
      text += own == numbers.end() ? "\n" : ": " + std::to_string(own->second) + "\n";
    }
    text += '\n';
  }
  return text;
}

// Those that a job's own limits can change, by their paths.
std::array<std::pair<std::string, std::string>, 4> files_of(const wire::ShownLimits& limits) {
  const std::string cgroup = kCgroupFolder;
  return {{{std::string(kFolderForProc) + "meminfo", meminfo_of(limits.memory_mib)},
           {cgroup + "memory.max", std::to_string(limits.memory_mib * kMiB) + "\n"},
           {cgroup + "pids.max", std::to_string(limits.processes) + "\n"},
           {cgroup + "cpu.max", std::to_string(limits.millicpus * 100) + " 100000\n"}}};
}

Result<> list_cpus(const std::string& root, const std::string& processor, std::uint64_t count) {
  const std::string online = root + kCpuFolder + "online";
  TRY(write_file(online, count == 1 ? "0\n" : "0-" + std::to_string(count - 1) + "\n"));
  for (const std::string& other : {root + kCpuFolder + "possible", root + kCpuFolder + "present",
                                   root + kCgroupFolder + "cpuset.cpus.effective"}) {
    TRY(check(::link(online.c_str(), other.c_str()), "link", other));
  }
  return write_file(root + kFolderForProc + "cpuinfo", cpuinfo_of(processor, count));
}

}  // namespace

cpu_set_t first_cpus(std::uint64_t count) {
  cpu_set_t cpus{};
  for (std::uint64_t cpu = 0; cpu < std::min(count, kMaxShownCpus); ++cpu) CPU_SET(cpu, &cpus);
  return cpus;
}

Result<std::string> describe_processor() {
  const std::string text = TRY(read_file("/proc/cpuinfo"));
  return text.substr(0, text.find("\n\n"));
}

Result<> make_limit_views(const std::string& root, const std::string& processor,
                          const wire::ShownLimits& limits, gid_t writers) {
  TRY(mount_new("tmpfs", root + "/sys", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0755,size=8388608"));
  for (const char* folder : {kCpuFolder, kCgroupFolder, kFolderForProc}) TRY(make_folders(root + folder));
  TRY(list_cpus(root, processor, std::min(limits.cpu_count(), kMaxShownCpus)));
  TRY(write_file(root + kCgroupFolder + "cgroup.controllers", "cpuset cpu memory pids\n"));
  for (const auto& [path, content] : files_of(limits)) {
    TRY(write_file(root + path, content));
    TRY(check(::chown((root + path).c_str(), 0, writers), "chown", path));
    TRY(check(::chmod((root + path).c_str(), 0664), "chmod", path));
  }
  return {};
}

Result<> update_limit_views(const std::string& root, const wire::ShownLimits& limits) {
  for (const auto& [path, content] : files_of(limits)) TRY(write_file(root + path, content));
  return {};
}

Result<> cover_proc_with_views(const std::string& root) {
  for (const char* name : {"meminfo", "cpuinfo"}) {
    TRY(bind_mount(root + kFolderForProc + name, root + "/proc/" + name));
  }
  return {};
}

}  // namespace sandboxd
