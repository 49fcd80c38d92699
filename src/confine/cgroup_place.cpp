#include "confine/cgroup_place.h"

#include <fnmatch.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

bool lists(std::string_view comma_separated, std::string_view name) {
  return std::ranges::count(split(comma_separated, ','), name) > 0;
}

// An empty `controller` stands for the v2 hierarchy.
std::optional<std::string> member_path(std::string_view membership, std::string_view controller) {
  for (const std::string& line : split(membership, '\n')) {
    const std::size_t start = line.find(':') + 1;
    const std::size_t end = line.find(':', start);
    const std::string controllers = line.substr(start, end - start);
    if (controller.empty() ? controllers.empty() : lists(controllers, controller)) {
      return line.substr(end + 1);
    }
  }
  return std::nullopt;
}

std::optional<CgroupPlace> find_place(std::string_view membership, std::string_view mounts,
                                      std::string_view controller) {
  const auto path = member_path(membership, controller);
  if (!path) return std::nullopt;
  for (const std::string& line : split(mounts, '\n')) {
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists(fields.back(), controller)) {
      continue;
    }
    const std::string root = fields[3] == "/" ? "" : fields[3];  // a container mounts only its own part
    if (!(*path + "/").starts_with(root + "/")) continue;
    return CgroupPlace{fields[4], fields[4] + (*path == "/" ? "" : path->substr(root.size())),
                       controller.empty()};
  }
  return std::nullopt;
}

std::vector<std::string> self_and_ancestors(const CgroupPlace& place) {
  std::vector<std::string> folders{place.folder};
  while (folders.back().size() > place.mount.size()) {
    folders.push_back(folders.back().substr(0, folders.back().rfind('/')));
  }
  return folders;
}

std::string text_of(const std::string& path) { return read_file(path).value_or(""); }

}  // namespace

bool is_daemons_branch(const std::string& name) {
  return ::fnmatch("sandboxd-+([0-9])-+([0-9])", name.c_str(), FNM_EXTMATCH) == 0;
}

Result<CgroupPlaces> find_cgroup_places(std::string_view membership, std::string_view mounts) {
  auto unified = find_place(membership, mounts, "");
  if (!unified) return fail("cgroup v2 is not mounted; boot with systemd.unified_cgroup_hierarchy=1");
  const std::filesystem::path own = unified->folder;
  if (own.filename() == kDaemonLeaf && is_daemons_branch(own.parent_path().filename())) {
    unified->folder = own.parent_path().parent_path();
  }
  const auto place_of = [&](std::string_view name) {
    return find_place(membership, mounts, name).value_or(*unified);
  };
  return CgroupPlaces{*unified, place_of("memory"), place_of("pids"), place_of("cpu")};
}

Result<CgroupPlaces> own_cgroup_places() {
  const std::string membership = TRY(read_file("/proc/self/cgroup"));
  return find_cgroup_places(membership, TRY(read_file("/proc/self/mountinfo")));
}

Capacity host_capacity(const CgroupPlaces& places) {
  cpu_set_t usable;
  const long count = ::sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable)
                                                                         : ::sysconf(_SC_NPROCESSORS_ONLN);
  auto cpus = static_cast<double>(count);
  for (const std::string& folder : self_and_ancestors(places.cpu)) {
    const std::vector<std::string> quota_and_period =
        split(places.cpu.unified
                  ? text_of(folder + "/cpu.max")
                  : text_of(folder + "/cpu.cfs_quota_us") + " " + text_of(folder + "/cpu.cfs_period_us"),
              ' ');
    if (quota_and_period.size() != 2) continue;
    const auto quota = leading_number(quota_and_period[0]);
    const auto period = leading_number(quota_and_period[1]);
    if (quota && period) cpus = std::min(cpus, static_cast<double>(*quota) / static_cast<double>(*period));
  }
  auto bytes = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  for (const std::string& folder : self_and_ancestors(places.memory)) {
    const char* file = places.memory.unified ? "/memory.max" : "/memory.limit_in_bytes";
    bytes = std::min(bytes, leading_number(text_of(folder + file)).value_or(bytes));
  }
  return {cpus, bytes / kMiB};
}

}  // namespace sandboxd
