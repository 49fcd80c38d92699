#include "confine/mounts.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"

namespace sandboxd {
namespace {

Result<Fd> copy_with(int source, mount_attr attributes) {
  Fd mount =
      TRY(own(::open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH), "copy a mount"));
  attributes.propagation = MS_PRIVATE;
  TRY(check(
      ::mount_setattr(mount.get(), "", AT_EMPTY_PATH, &attributes, sizeof attributes),
      attributes.userns_fd != 0 ? "idmap the mount (its filesystem must support that)" : "restrict a mount"));
  return mount;
}

Result<Fd> open_mapping(pid_t holder, const std::string& uids, const std::string& gids) {
  const std::string folder = "/proc/" + std::to_string(holder);
  TRY(write_setting(folder + "/uid_map", uids));
  TRY(write_setting(folder + "/gid_map", gids));
  return open_at(AT_FDCWD, folder + "/ns/user", O_RDONLY);
}

}  // namespace

Result<Fd> make_user_namespace(const std::string& uids, const std::string& gids) {
  const Process holder = TRY(start_process(CLONE_NEWUSER, [] {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    return ::pause();
  }));
  Result<Fd> mapping = open_mapping(holder.pid, uids, gids);
  signal_process(holder.pidfd, SIGKILL);
  std::ignore = wait_for(holder);  // fails where the kernel reaps for the caller
  return mapping;
}

Result<> make_mounts_private() {
  TRY(check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private"));
  return {};
}

Result<> mount_new(const char* type, const std::string& target, unsigned long flags,
                   const std::string& options) {
  TRY(check(::mount(type, target.c_str(), type, flags, options.c_str()), "mount", type));
  return {};
}

Result<> bind_mount(const std::string& source, const std::string& target) {
  TRY(check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr), "bind", source));
  return {};
}

Result<> restrict_mount(const std::string& path, std::uint64_t attributes) {
  mount_attr change{.attr_set = attributes};
  TRY(check(::mount_setattr(AT_FDCWD, path.c_str(), 0, &change, sizeof change), "restrict the mount", path));
  return {};
}

Result<Fd> copy_mount(int source, std::uint64_t attributes, const Fd& mapping) {
  if (!mapping) return copy_with(source, {.attr_set = attributes});
  return copy_with(source, {.attr_set = attributes | MOUNT_ATTR_IDMAP,
                            .userns_fd = static_cast<std::uint64_t>(mapping.get())});
}

Result<Fd> copy_mount_for(int source, uid_t owner, gid_t group, uid_t reader) {
  const std::string to_reader = " " + std::to_string(reader) + " 1";
  const Fd mapping =
      TRY(make_user_namespace(std::to_string(owner) + to_reader, std::to_string(group) + to_reader));
  return copy_mount(source, kReadOnlyMount | MOUNT_ATTR_NOEXEC, mapping);
}

Result<> attach_mount(const Fd& mount, const std::string& target) {
  TRY(check(::move_mount(mount.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH), "attach",
            target));
  return {};
}

Result<> mount_at(const std::string& path, const Fd& mount) {
  struct stat status {};
  TRY(check(::fstat(mount.get(), &status), "stat", path));
  TRY(make_folders(S_ISDIR(status.st_mode) ? path : path.substr(0, path.rfind('/'))));
  if (!S_ISDIR(status.st_mode)) TRY(write_file(path, ""));
  return attach_mount(mount, path);
}

Result<> pivot_here() {
  TRY(check(::syscall(SYS_pivot_root, ".", "."), "pivot_root"));
  TRY(check(::umount2(".", MNT_DETACH), "detach the host's root"));
  TRY(check(::chdir("/"), "enter the new root"));
  return {};
}

}  // namespace sandboxd
