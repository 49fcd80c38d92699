#include <malloc.h>
#include <sys/prctl.h>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "confine/self.h"
#include "supervisor/main/supervisor.h"

// Started by the launcher, with the fds of wire/launcher.h:
//   supervisor shared|private
int main(int argc, char** argv) {
  using namespace sandboxd;
  const bool is_private = argc == 2 && std::string_view(argv[1]) == "private";
  log::start("supervisor", is_private);
  if (argc != 2) {
    log::error("only sandboxd starts this program");
    return 2;
  }
  ::prctl(PR_SET_NAME, "sandboxd-super");
  ::mallopt(M_ARENA_MAX, 1);  // malloc_trim does not shrink the heaps of other threads
  // Faulting pages in anew is a quarter of the cost of a large request. They are given back when idle.
  ::mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  ::mallopt(M_TRIM_THRESHOLD, 128 * kMiB);
  const Result<> confined =
      during("confine the supervisor",
             confine_supervisor({wire::kAuditFolderFd, wire::kStoreFolderFd, wire::kLayerFolderFd,
                                 wire::kControlFolderFd, wire::kSnapshotFolderFd, wire::kVolumeFolderFd},
                                CgroupFolders::all()));
  if (!confined) {
    log::error(confined.error().message);
    return 1;
  }
  EventLoop loop(is_private ? 2 : 8);
  const auto is_waiting = [](const std::string& job) {
    return JobFolder(wire::kStoreFolderFd, job).is_waiting();
  };
  auto audit = during("open the audit log",
                      AuditLog::open(loop, Fd(wire::kAuditFolderFd), wire::kControlFolderFd, is_waiting));
  if (!audit) {
    log::error(audit.error().message);
    return 1;
  }
  Supervisor supervisor(loop, std::move(*audit), is_private);
  return supervisor.run();
}
