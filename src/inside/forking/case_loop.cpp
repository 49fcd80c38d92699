#include "inside/forking/case_loop.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "inside/forking/raw.h"
#include "wire/frames.h"

namespace sandboxd::runner {
namespace {

// The supervisor sees the parent exit, and has the template fork another.
long or_exit(long returned) {
  if (returned < 0) ::_exit(1);
  return returned;
}

struct CaseOrder {
  enum Fd : std::uint8_t { runner, output, errors, input, kCount };
  wire::FrameHeader header;
  std::array<int, kCount> fds{};
  std::size_t fd_count = 0;

  void close_fds() const {
    for (std::size_t index = 0; index < fd_count; ++index) close_fd(fds[index]);
  }
};

CaseOrder receive_case() {
  CaseOrder order;
  iovec body{&order.header, sizeof order.header};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof order.fds)> control{};
  msghdr message{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  or_exit(::syscall(SYS_recvmsg, wire::kRunnerFd, &message, 0));
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  if (rights == nullptr || (message.msg_flags & MSG_CTRUNC) != 0) ::_exit(1);
  order.fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  std::memcpy(order.fds.data(), CMSG_DATA(rights), order.fd_count * sizeof(int));
  return order;
}

// What another process of the same user can change in this one, and each later case would inherit.
struct Settings {
  std::array<rlimit, RLIMIT_NLIMITS> limits{};
  long priority = ::syscall(SYS_getpriority, PRIO_PROCESS, 0);
  long scheduler = ::syscall(SYS_sched_getscheduler, 0);

  Settings() {
    for (std::size_t resource = 0; resource < limits.size(); ++resource) {
      ::syscall(SYS_prlimit64, 0, resource, nullptr, &limits[resource]);
    }
  }
  [[nodiscard]] bool are_unchanged() const {
    const Settings now;
    return std::memcmp(this, &now, sizeof now) == 0;
  }
};

// The parent's socket goes first, since a case must never hold it.
void become_case(const CaseOrder& order, std::uint64_t signal_mask) {
  or_exit(::syscall(SYS_dup3, order.fds[CaseOrder::runner], wire::kRunnerFd, 0));
  or_exit(::syscall(SYS_dup3, order.fds[CaseOrder::output], STDOUT_FILENO, 0));
  or_exit(::syscall(SYS_dup3, order.fds[CaseOrder::errors], STDERR_FILENO, 0));
  if (order.fd_count > CaseOrder::input) {
    or_exit(::syscall(SYS_dup3, order.fds[CaseOrder::input], STDIN_FILENO, 0));
  }
  order.close_fds();
  ::syscall(SYS_setsid);  // a parent that becomes the case has a session already
  or_exit(::syscall(SYS_prctl, PR_SET_DUMPABLE, 1UL, 0UL, 0UL, 0UL));
  or_exit(::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &signal_mask, nullptr, sizeof signal_mask));
}

// Orphans become this process's children, so once it has none, nothing of the case is left.
wire::CaseExit await_case(long child) {
  int status = 0;
  rusage usage{};
  while (or_exit(::syscall(SYS_wait4, -1, &status, __WALL, &usage)) != child) continue;
  const wire::CaseExit exit{status, wire::monotonic_ns(), usage.ru_maxrss};
  for (long reaped = 0; (reaped = ::syscall(SYS_wait4, -1, nullptr, __WALL | WNOHANG, nullptr)) >= 0;) {
    if (reaped > 0) continue;
    ::syscall(SYS_kill, -1, SIGKILL);
    ::syscall(SYS_wait4, -1, nullptr, __WALL, nullptr);
  }
  return exit;
}

}  // namespace

void serve_cases() {
  // A case can then neither see nor read this process, and can send it only SIGKILL and SIGSTOP.
  constexpr std::uint64_t kAllSignals = ~std::uint64_t{0};
  std::uint64_t signal_mask = 0;
  or_exit(::syscall(SYS_prctl, PR_SET_DUMPABLE, 0UL, 0UL, 0UL, 0UL));
  or_exit(::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &kAllSignals, &signal_mask, sizeof signal_mask));
  or_exit(::syscall(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1UL, 0UL, 0UL, 0UL));
  const Settings settings;
  cpu_set_t cpus{};
  ::syscall(SYS_sched_getaffinity, 0, sizeof cpus, &cpus);
  const wire::FrameHeader waiting{wire::Frame::waiting};
  or_exit(::syscall(SYS_write, wire::kRunnerFd, &waiting, sizeof waiting));

  while (true) {
    const CaseOrder order = receive_case();
    const long child = order.header.kind == wire::Frame::fork_case ? or_exit(::fork()) : 0;
    if (child == 0) return become_case(order, signal_mask);
    const struct {
      wire::FrameHeader header;
      wire::CaseExit exit;
    } report{{wire::Frame::case_ended, sizeof(wire::CaseExit)}, await_case(child)};
    // The case that changed them fails, with this process's exit code.
    if (!settings.are_unchanged()) ::_exit(1);
    ::syscall(SYS_sched_setaffinity, 0, sizeof cpus, &cpus);  // this can be undone, unlike those
    order.close_fds();  // only now, so that the supervisor wakes once for the whole end
    or_exit(::syscall(SYS_write, wire::kRunnerFd, &report, sizeof report));
  }
}

}  // namespace sandboxd::runner
