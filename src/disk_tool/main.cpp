#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/restraint.h"
#include "confine/self.h"
#include "disk_tool/mirror.h"

namespace sandboxd {
namespace {

constexpr int kSourceFd = 0, kTargetFd = 1;

Result<> run(std::string_view task) {
  TRY(cap_resource(RLIMIT_AS, 2048 * kMiB));
  TRY(cap_resource(RLIMIT_CPU, 600));
  TRY(lower_priority());
  if (task == "merge") {
    TRY(confine_merger(kSourceFd, kTargetFd));
    return mirror(Fd(kSourceFd), Fd(kTargetFd));
  }
  if (task != "check") return fail("only sandboxd starts this program");
  TRY(confine_disk_checker(kSourceFd));
  ::setenv("PATH", "/usr/sbin:/sbin", 1);
  ::setenv("E2FSCK_CONFIG", "/dev/null", 1);
  return fail(execute({"e2fsck", "-y", "-Eno_optimize_extents", "/proc/self/fd/0"}).message +
              "; install e2fsprogs");
}

}  // namespace
}  // namespace sandboxd

// A mounter starts this, and it confines itself before it reads anything:
//   disk-tool check   becomes e2fsck, on the disk that is its fd 0
//   disk-tool merge   makes the tree that is its fd 1 like the one that is its fd 0
int main(int argc, char** argv) {
  using namespace sandboxd;
  const Result<> done = run(argc == 2 ? argv[1] : "");
  if (!done) std::ignore = write_all(STDERR_FILENO, done.error().message);
  return done ? 0 : 127;
}
