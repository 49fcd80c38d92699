#include "inside/init/runtime_root.h"

#include <sys/stat.h>

#include "base/sys/files.h"
#include "confine/mounts.h"
#include "wire/guest.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Result<> bring_along(const std::string& source, const std::string& target, std::uint64_t attributes = 0) {
  return mount_at(target, TRY(copy_mount(TRY(open_at(AT_FDCWD, source, O_PATH)).get(), attributes)));
}

Result<> gather_guests_files(const RootShape& shape) {
  const std::string guest = std::string(".") + wire::kGuestFolder;
  // The guest mounts its own on these.
  for (const char* folder :
       {wire::kStagingFolder, "/template", "/cgroup", "/data", "/dev", "/proc", "/sys", "/tmp"}) {
    TRY(make_folders(guest + folder));
  }
  const std::string image = guest + wire::kImageFolder;
  TRY(shape.writable_root ? mount_at(image, shape.writable_root) : bring_along(wire::kImageFolder, image));
  for (const auto& [path, mount] : shape.mounts) TRY(mount_at(guest + "/" + path, mount));

  // Shared, so that a layer of packages which is attached later reaches gVisor's copy of this mount.
  const std::string ours = guest + wire::kRuntimeFolder;
  TRY(bring_along(wire::kRuntimeFolder, ours));
  TRY(check(::mount(nullptr, ours.c_str(), nullptr, MS_SHARED, nullptr), "share", ours));
  TRY(check(::symlink(ours.c_str(), (std::string(".") + wire::kRuntimeFolder).c_str()), "link", ours));
  return {};
}

}  // namespace

Result<> enter_runtime_root(const RootShape& shape) {
  TRY(mount_new("tmpfs", wire::kStagingFolder, MS_NOSUID | MS_NODEV | MS_NOEXEC,
                "mode=0755,size=1m,nr_inodes=8192"));
  TRY(check(::chdir(wire::kStagingFolder), "enter", wire::kStagingFolder));
  for (const char* folder : {"proc", "tmp", "workspace"}) TRY(make_folders(folder));
  TRY(check(::chmod("tmp", 01777), "chmod", "tmp"));
  TRY(gather_guests_files(shape));
  TRY(bring_along("/dev", "./dev"));
  TRY(bring_along(wire::kRuntimePath, std::string(".") + wire::kRuntimePath));
  // Only the template, which has the realm's processes, writes there.
  TRY(bring_along(wire::kPreparedFolder, std::string(".") + wire::kPreparedFolder,
                  shape.has_own_processes ? MOUNT_ATTR_RDONLY : 0));
  TRY(shape.has_own_processes ? mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "")
                              : bind_mount("/proc", "proc"));
  return cover_root();
}

std::vector<PathGrant> runtime_grants() {
  using Use = PathGrant::Use;
  return {{"/", Use::list}, {"/", Use::run}, {"/dev", Use::read_and_write}};
}

}  // namespace sandboxd
