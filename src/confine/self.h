#pragma once

#include <vector>

#include "base/sys/result.h"

// Landlock and seccomp for the daemon's own unprivileged programs. Each calls its function while it has one
// thread. Afterwards it can start no process, and no other process can read its memory.
namespace sandboxd {

// It can change what is in `own_folders`, and open the files of `cgroups` as far as their modes allow.
// Besides, it can read only what it takes to name a caller, and make only Unix sockets.
Result<> confine_supervisor(const std::vector<int>& own_folders, const std::vector<int>& cgroups = {});
// It can read what the resolver and OpenSSL need, and write no file.
Result<> confine_proxy();
// It can open no file and make no socket.
Result<> confine_loader();

// These two have a job's filter, without sockets or processes. The first can run the host's programs, and
// open no file but those and its disk.
Result<> confine_disk_checker(int disk);
// It can read the one tree, and change the other.
Result<> confine_merger(int source, int target);

}  // namespace sandboxd
