#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "base/sys/result.h"

// Checks from outside, through the host's /proc, that confinement took.
namespace sandboxd {

struct ExpectedJob {
  uid_t host_uid = 0;
  pid_t init = 0;
  pid_t cell_maker = 0;
  std::uint64_t capabilities = 0;  // in its own user namespace
};

// Gives the text of the process's /proc/PID/cgroup.
Result<std::string> inspect_job(pid_t job, const ExpectedJob& expected);
// A template must hold nothing that its children would share.
Result<> inspect_template(pid_t interpreter);

}  // namespace sandboxd
