#include "inside/forking/confinement.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <charconv>

#include "inside/forking/raw.h"

namespace sandboxd::runner {
namespace {

using Slot = wire::ForkOrder::Fd;

constexpr rlim_t kMaxOpenFiles = 4096;

long control(long option, unsigned long value) { return ::syscall(SYS_prctl, option, value, 0UL, 0UL, 0UL); }

long write_setting(long folder, const char* path, std::string_view value) {
  const long file = ::syscall(SYS_openat, folder, path, O_WRONLY | O_CLOEXEC);
  if (file < 0 || ::syscall(SYS_write, file, value.data(), value.size()) < 0) return -1;
  close_fd(file);
  return 0;
}

void join_cgroup(const Steps& step, const Order& order) {
  for (std::size_t index = Slot::first_cgroup_file; index < order.fd_count; ++index) {
    step("join the cell's cgroup", ::syscall(SYS_write, order.fds[index], "0", 1));
  }
}

void join_cell(const Steps& step, const Order& order) {
  join_cgroup(step, order);
  step("join the cell's namespaces", ::syscall(SYS_setns, order.fds[Slot::init_pidfd],
                                               CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS));
  step("start a terminal session", ::syscall(SYS_setsid));
}

void take_host_uid(const Steps& step, std::uint32_t uid) {
  // Ubuntu lets only a process with capabilities make a usable user namespace.
  step("keep capabilities", control(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP));
  step("clear groups", ::syscall(SYS_setgroups, 0, nullptr));
  step("take the cell's gid", ::syscall(SYS_setresgid, uid, uid, uid));
  step("take the cell's uid", ::syscall(SYS_setresuid, uid, uid, uid));
  step("become dumpable", control(PR_SET_DUMPABLE, 1));  // or /proc/self would not be its own
}

// The new user namespace owns none of the cell's mounts or network.
void enter_own_user_namespace(const Steps& step, std::uint32_t uid) {
  step("make the job's user and cgroup namespaces", ::syscall(SYS_unshare, CLONE_NEWUSER | CLONE_NEWCGROUP));
  std::array<char, 16> map{"1000 .......1"};
  std::fill(std::to_chars(&map[5], &map[11], uid).ptr, &map[12], ' ');
  const long self = step("open /proc/self", ::syscall(SYS_openat, AT_FDCWD, "/proc/self", O_PATH));
  step("forbid setgroups", write_setting(self, "setgroups", "deny"));
  step("map the uid", write_setting(self, "uid_map", map.data()));
  step("map the gid", write_setting(self, "gid_map", map.data()));
}

void cap_kernel_objects(const Steps& step, const Identity& identity) {
  const long quotas = step("open /proc/sys/user", ::syscall(SYS_openat, AT_FDCWD, "/proc/sys/user", O_PATH));
  // Making any other namespace takes a capability, which only a new user namespace could bring back.
  step("forbid nested namespaces",
       write_setting(quotas, "max_user_namespaces", identity.is_gvisor ? "2" : "0"));
  step("cap inotify instances", write_setting(quotas, "max_inotify_instances", "8"));
  step("cap inotify watches", write_setting(quotas, "max_inotify_watches", "4096"));
}

void cap_resource(const Steps& step, int resource, rlim_t most) {
  rlimit limit{};
  step("read a resource limit", ::syscall(SYS_prlimit64, 0, resource, nullptr, &limit));
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, most);
  step("set a resource limit", ::syscall(SYS_prlimit64, 0, resource, &limit, nullptr));
}

void cap_resources(const Steps& step, const Identity& identity) {
  // gVisor holds open the files of all the processes in its guest.
  cap_resource(step, RLIMIT_NOFILE, (identity.is_gvisor ? 16 : 1) * kMaxOpenFiles);
  cap_resource(step, RLIMIT_MEMLOCK, 1U << 20U);
  cap_resource(step, RLIMIT_SIGPENDING, 1024);
  for (const int resource : {RLIMIT_MSGQUEUE, RLIMIT_NICE, RLIMIT_RTPRIO}) cap_resource(step, resource, 0);
}

void limit_bounding_set(const Steps& step, std::uint32_t kept) {
  const auto is_kept = [&](unsigned long capability) {
    return ((std::uint64_t{kept} >> capability) & 1U) != 0;
  };
  unsigned long capability = 0;
  while (is_kept(capability) || control(PR_CAPBSET_DROP, capability) == 0) ++capability;
  step("empty the bounding set", errno == EINVAL ? 0 : -1);
}

void keep_capabilities(const Steps& step, std::uint32_t kept) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{{{kept, kept, 0}}};
  step("drop capabilities", ::syscall(SYS_capset, &header, sets.data()));
  step("set no_new_privs", control(PR_SET_NO_NEW_PRIVS, 1));
}

// Leaves the three streams, the runner's socket and, for now, the socket for reports.
void keep_only_own_fds(const Steps& step, const Order& order) {
  const int reports = order.fds[Slot::reports];
  step("take stdin", ::syscall(SYS_dup3, order.fds[Slot::input], STDIN_FILENO, 0));
  step("take stdout", ::syscall(SYS_dup3, order.fds[Slot::output], STDOUT_FILENO, 0));
  step("take stderr", ::syscall(SYS_dup3, order.fds[Slot::errors], STDERR_FILENO, 0));
  step("take the runner's socket", ::syscall(SYS_dup3, order.fds[Slot::runner], wire::kRunnerFd, O_CLOEXEC));
  step("close the template's fds", ::syscall(SYS_close_range, STDERR_FILENO + 1, reports - 1, 0));
  step("close the template's fds", ::syscall(SYS_close_range, reports + 1, wire::kRunnerFd - 1, 0));
  step("close the template's fds", ::syscall(SYS_close_range, wire::kRunnerFd + 1, INT32_MAX, 0));
}

sock_fprog program_of(std::string_view filter) {
  return {static_cast<unsigned short>(filter.size() / sizeof(sock_filter)),
          reinterpret_cast<sock_filter*>(const_cast<char*>(filter.data()))};
}

// Gives the listener, on which refused calls wait.
int apply_filter(const Steps& step, std::string_view filter) {
  const sock_fprog program = program_of(filter);
  // Once the supervisor has received a call, no signal but SIGKILL ends its wait. A held exit relies on that.
  constexpr unsigned long kFlags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
  // The kernel allows a process one listener, and that includes any which it inherits.
  constexpr std::string_view kListenerTaken =
      "apply the seccomp filter (sandboxd must not run under another seccomp listener: on WSL2, set "
      "networkingMode=nat in .wslconfig and run `wsl --shutdown`; in a container, turn off the interception "
      "of "
      "system calls)";
  const long listener = ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kFlags, &program);
  const bool is_taken = listener < 0 && errno == EBUSY;
  return static_cast<int>(step(is_taken ? kListenerTaken : "apply the seccomp filter", listener));
}

// The guest is the boundary. This keeps the job from its agent, and to its policy's switches.
void confine_in_guest(const Order& order, std::string_view filter, const Identity& identity) {
  const int reports = order.fds[Slot::reports];
  const Steps step(reports);
  join_cgroup(step, order);
  step("find the cell's root", ::syscall(SYS_fchdir, order.fds[Slot::init_pidfd]));
  step("enter the cell's root", ::syscall(SYS_chroot, "."));
  step("start a terminal session", ::syscall(SYS_setsid));
  cap_resource(step, RLIMIT_NOFILE, kMaxOpenFiles);
  cap_resource(step, RLIMIT_CORE, 1);
  // Until the uid has changed, with which they all go.
  constexpr std::uint32_t kToChangeUser = (1U << CAP_SETGID) | (1U << CAP_SETUID);
  limit_bounding_set(step, identity.capabilities);
  keep_capabilities(step, identity.capabilities | kToChangeUser);
  const std::uint32_t uid = identity.capabilities != 0 ? 0 : wire::kSandboxUid;
  step("clear groups", ::syscall(SYS_setgroups, 0, nullptr));
  step("take the cell's gid", ::syscall(SYS_setresgid, uid, uid, uid));
  step("take the cell's uid", ::syscall(SYS_setresuid, uid, uid, uid));
  step("become dumpable", control(PR_SET_DUMPABLE, 1));
  ::syscall(SYS_chdir, "/workspace");  // a writable cell may have none
  keep_only_own_fds(step, order);
  const sock_fprog program = program_of(filter);
  step("apply the seccomp filter", ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program));
  step("report to the agent", send_report(reports, {wire::Report::Kind::job_ready}));
  close_fd(reports);
}

}  // namespace

void confine(const Order& order, std::string_view filter, const Identity& identity) {
  if (order.cell.is_in_guest != 0) return confine_in_guest(order, filter, identity);
  const int reports = order.fds[Slot::reports];
  const std::uint32_t uid = wire::job_uid(order.cell.slot);
  const Steps step(reports);
  wire::Stopwatch stopwatch = order.cell.stopwatch;
  stopwatch.finish(wire::Step::fork);

  join_cell(step, order);
  stopwatch.finish(wire::Step::join);
  take_host_uid(step, uid);
  if (identity.enter != nullptr) {
    step("make the job's user and cgroup namespaces", identity.enter(order.cell, identity) ? 0 : -1);
  } else {
    step("enter /workspace", ::syscall(SYS_chdir, "/workspace"));
    enter_own_user_namespace(step, uid);
  }
  stopwatch.finish(wire::Step::user_namespace);
  cap_kernel_objects(step, identity);
  cap_resources(step, identity);
  limit_bounding_set(step, identity.capabilities);
  keep_capabilities(step, identity.capabilities);
  if (!identity.is_gvisor) {
    step("apply Landlock", ::syscall(SYS_landlock_restrict_self, order.fds[Slot::landlock], 0));
  }
  keep_only_own_fds(step, order);
  stopwatch.finish(wire::Step::privileges);
  const int listener = apply_filter(step, filter);
  stopwatch.finish(wire::Step::seccomp);

  step("report to the launcher",
       send_report(reports, {wire::Report::Kind::job_ready, 0, stopwatch}, {}, listener));
  close_fd(listener);
  close_fd(reports);
}

}  // namespace sandboxd::runner
