#include "inside/forking/template_loop.h"

#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "inside/forking/raw.h"

namespace sandboxd::runner {
namespace {

constexpr std::uint64_t kChildSignal = std::uint64_t{1} << (SIGCHLD - 1U);

// The children that are alive. Dense, so that a fork touches little of it.
class Children {
 public:
  void add(pid_t pid, std::uint64_t cell) {
    if (count_ < entries_.size()) entries_[count_++] = {pid, cell};
  }

  // Gives 0 for a process that a preloaded module started.
  std::uint64_t remove(long pid) {
    for (std::size_t index = 0; index < count_; ++index) {
      const Entry found = entries_[index];
      if (found.pid != pid) continue;
      entries_[index] = entries_[--count_];
      entries_[count_] = {};
      return found.cell;
    }
    return 0;
  }

  // A job must not learn of its neighbours.
  void forget_all() {
    while (count_ > 0) entries_[--count_] = {};
  }

 private:
  struct Entry {
    pid_t pid = 0;
    std::uint64_t cell = 0;
  };
  std::size_t count_ = 0;
  std::array<Entry, wire::kCellSlots> entries_{};
};

void report_exits(const Steps& step, int signals, Children& children) {
  signalfd_siginfo ignored{};
  ::syscall(SYS_read, signals, &ignored, sizeof ignored);
  int status = 0;
  for (long pid = 0; (pid = ::syscall(SYS_wait4, -1, &status, WNOHANG, nullptr)) > 0;) {
    const wire::JobExit exit{children.remove(pid), status, wire::monotonic_ns()};
    step("report a job's exit", ::syscall(SYS_write, wire::kExitsFd, &exit, sizeof exit));
  }
}

Order receive_order(const Steps& step) {
  Order order;
  iovec body{&order.cell, sizeof order.cell};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof order.fds)> control{};
  msghdr message{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  if (step("receive a cell", ::syscall(SYS_recvmsg, wire::kForksFd, &message, 0)) == 0) ::_exit(0);
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  errno = EMFILE;
  step("receive a cell's fds", header == nullptr || (message.msg_flags & MSG_CTRUNC) != 0 ? -1 : 0);
  order.fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  std::memcpy(order.fds.data(), CMSG_DATA(header), order.fd_count * sizeof(int));
  order.cell.stopwatch.resume();
  return order;
}

pid_t fork_into(const Order& order, pid_t (*fork_interpreter)()) {
  const bool entered = order.cell.is_in_guest != 0 ||
                       ::syscall(SYS_setns, order.fds[wire::ForkOrder::init_pidfd], CLONE_NEWPID) == 0;
  const pid_t child = entered ? fork_interpreter() : -1;
  if (child < 0) {
    send_report(order.fds[wire::ForkOrder::reports], {wire::Report::Kind::failed, errno},
                "fork the template");
  }
  return child;
}

}  // namespace

bool serve_cells(std::string_view filter, pid_t (*fork_interpreter)(), const Identity& identity) {
  static constinit Children children;
  const Steps step(wire::kRealmFd);
  step("block SIGCHLD",
       ::syscall(SYS_rt_sigprocmask, SIG_BLOCK, &kChildSignal, nullptr, sizeof kChildSignal));
  const long made = step("signalfd", ::syscall(SYS_signalfd4, -1, &kChildSignal, sizeof kChildSignal, 0));
  const auto signals =
      static_cast<int>(step("move the signalfd", ::syscall(SYS_dup3, made, wire::kChildSignalsFd, 0)));
  close_fd(made);
  step("report to the launcher", send_report(wire::kRealmFd, {wire::Report::Kind::template_ready}));

  while (true) {
    std::array<pollfd, 2> waiting{{{signals, POLLIN}, {wire::kForksFd, POLLIN}}};
    if (::syscall(SYS_ppoll, waiting.data(), waiting.size(), nullptr, nullptr, 0) < 0) continue;
    if (waiting[0].revents != 0) report_exits(step, signals, children);
    if (waiting[1].revents == 0) continue;

    const Order order = receive_order(step);
    const pid_t child = fork_into(order, fork_interpreter);
    if (child == 0) {
      children.forget_all();
      confine(order, filter, identity);
      ::syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &kChildSignal, nullptr, sizeof kChildSignal);
      return order.cell.is_restart != 0;
    }
    if (child > 0) children.add(child, order.cell.cell);
    for (std::size_t index = 0; index < order.fd_count; ++index) close_fd(order.fds[index]);
  }
}

}  // namespace sandboxd::runner
