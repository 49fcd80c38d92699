#pragma once

#include <sys/resource.h>

#include "base/sys/result.h"

// For a process of ours that is in no cell's cgroup, and works on what a job chose. Both start from what the
// daemon was given, since a process without privilege cannot go back above that.
namespace sandboxd {

// Lowers an RLIMIT_* to `most`, for good.
Result<> cap_resource(int resource, rlim_t most);
Result<> lower_priority();

}  // namespace sandboxd
