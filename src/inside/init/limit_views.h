#pragma once

#include <sched.h>
#include <sys/types.h>

#include <string>

#include "base/sys/result.h"
#include "wire/realm.h"

// Libraries size their pools and caches by what they find in /proc and /sys. A cell has plain files there,
// which give its limits in the kernel's formats. They say nothing of what it uses, and enforce nothing.
// Each `root` is the path of the cell's, without a slash at its end.
namespace sandboxd {

// The most that libc's set of CPUs holds.
inline constexpr std::uint64_t kMaxShownCpus = 1024;

// The set of CPUs 0 to `count` - 1, with at most kMaxShownCpus in it.
cpu_set_t first_cpus(std::uint64_t count);

// The first entry of /proc/cpuinfo, of which each of a cell's is a copy.
Result<std::string> describe_processor();

// Mounts the cell's /sys. Besides root, only the group `writers` can change its limits there.
Result<> make_limit_views(const std::string& root, const std::string& processor,
                          const wire::ShownLimits& limits, gid_t writers);
// The count of CPUs stays.
Result<> update_limit_views(const std::string& root, const wire::ShownLimits& limits);
// For each /proc that is mounted in the cell.
Result<> cover_proc_with_views(const std::string& root);

}  // namespace sandboxd
