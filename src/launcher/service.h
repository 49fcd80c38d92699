#pragma once

#include <string>
#include <vector>

#include "base/sys/process.h"

namespace sandboxd {

struct Account {
  uid_t user = 0;
  gid_t group = 0;
};

// One of the daemon's own programs: the supervisor, the proxy, the loader or a mounter.
struct Service {
  std::string name;
  const Fd& program;  // open, since its user may not be able to reach the path
  std::vector<std::string> arguments;
  Account account;
  std::vector<int> fds;          // its own from 3 on
  std::uint64_t namespaces = 0;  // CLONE_NEW* flags
};

// It has no environment. All but a mounter have no capabilities, end with the launcher, and confine
// themselves.
Result<Process> start_service(const Service& service);
// All but the supervisor, which is the service manager's business. Killing one would end its sessions.
void continue_stopped_children();

}  // namespace sandboxd
