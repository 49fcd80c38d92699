#include "confine/restraint.h"

#include <algorithm>

namespace sandboxd {

Result<> cap_resource(int resource, rlim_t most) {
  rlimit limit{};
  TRY(check(::getrlimit(resource, &limit), "read a resource limit"));
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, most);
  TRY(check(::setrlimit(resource, &limit), "lower a resource limit"));
  return {};
}

Result<> lower_priority() {
  const int niceness = std::max(::getpriority(PRIO_PROCESS, 0), 0) + 5;  // the kernel stops at 19
  TRY(check(::setpriority(PRIO_PROCESS, 0, niceness), "lower the priority"));
  return {};
}

}  // namespace sandboxd
