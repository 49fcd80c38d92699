#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/sys/result.h"

namespace sandboxd {

// A policy's `allow` switches, as far as seccomp enforces them.
struct SyscallGrants {
  bool subprocess = true;
  bool sockets = true;
  bool native_code = true;
  bool debuggers = false;
  bool is_in_guest = false;  // which has no listener, so the filter itself answers what it refuses
  bool gpus = false;
  bool shows_host = false;  // the kernel itself tells how many CPUs and how much memory there are

  auto operator<=>(const SyscallGrants&) const = default;
};

// Nothing for a call that this architecture or an older libseccomp lacks. Fails for any other unknown name.
Result<std::optional<int>> system_call_number(const std::string& name);

// The allowlist as a BPF program. Calls that it does not list go to the filter's listener: see refusals.h.
Result<std::string> compile_filter(SyscallGrants grants);
// For a guest's runtime, which goes on to apply a tighter one of its own. gVisor also makes namespaces and
// mounts, and traces its own children. Other calls get ENOSYS.
Result<std::string> compile_runtime_filter(bool is_gvisor);
// For the egress proxy: threads and sockets, and no new program or process. Other calls get ENOSYS.
Result<std::string> compile_proxy_filter();
// For the supervisor: files, threads and Unix sockets. LeakSanitizer, in a build for tests, also has to trace
// it.
Result<std::string> compile_supervisor_filter(bool checks_leaks);
// For the loader: only the fds that it is given.
Result<std::string> compile_loader_filter();

// Without a listener, so that calls off the list get ENOSYS.
Result<> apply_filter(std::string_view program);

}  // namespace sandboxd
