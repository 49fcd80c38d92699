#include "inside/init/writable_cell.h"

#include <grp.h>
#include <sched.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <memory>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"
#include "confine/users.h"

namespace sandboxd {
namespace {

Result<> enter_as_user(std::uint64_t first_uid, uid_t uid) {
  // A namespace keeps its maker's limit, for all of its uids together.
  const rlimit pending_signals{1024, 1024};
  TRY(check(::setrlimit(RLIMIT_SIGPENDING, &pending_signals), "cap pending signals"));
  const Fd users = TRY(make_namespace_of_users(first_uid));
  TRY(check(::setns(users.get(), CLONE_NEWUSER), "setns"));
  TRY(check(::unshare(CLONE_NEWCGROUP), "unshare"));
  TRY(check(::setresgid(uid, uid, uid), "setresgid"));
  TRY(check(::setresuid(uid, uid, uid), "setresuid"));
  return {};
}

}  // namespace

bool enter_users(const wire::ForkOrder& cell, const runner::Identity& identity) {
  const Result<> entered = enter_as_user(cell.first_uid, identity.uid);
  if (!entered) errno = entered.error().code;
  return entered.has_value();
}

runner::Identity identity_of(wire::Users users) {
  const bool has_root = users == wire::Users::any;
  return {enter_users, has_root ? 0 : wire::kSandboxUid, has_root ? wire::kRootsCapabilities : 0};
}

void become_first_process(const std::vector<std::string>& command) {
  const std::vector<std::string> no_variables;
  ::fcntl(wire::kRunnerFd, F_SETFD, 0);
  std::ignore = write_all(STDERR_FILENO, execute(command, &no_variables).message);
  ::_exit(1);
}

Result<> open_low_ports() { return write_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"); }

Result<> cap_kernel_objects_of_cells() {
  TRY(write_setting("/proc/sys/user/max_inotify_instances", "8"));
  return write_setting("/proc/sys/user/max_inotify_watches", "4096");
}

Result<> keep_only_file_access() {
  const std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)> kept(
      ::cap_from_text("cap_chown,cap_dac_override,cap_fowner,cap_fsetid,cap_setgid,cap_setuid=ep"),
      ::cap_free);
  TRY(check(::cap_set_proc(kept.get()), "drop capabilities"));
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs"));
  return {};
}

Result<> enter_with_file_access(const Fd& files, wire::Users users) {
  TRY(check(::setns(files.get(), CLONE_NEWUSER), "enter the namespace of the cell's users"));
  if (users == wire::Users::sandbox) {
    TRY(CellUser{wire::kSandboxUid, wire::kSandboxUid}.open_files_as());
    return drop_capabilities();
  }
  TRY(keep_only_file_access());
  return CellUser{}.open_files_as();
}

}  // namespace sandboxd
