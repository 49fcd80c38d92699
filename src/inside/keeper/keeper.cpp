#include "inside/keeper/keeper.h"

#include <sys/prctl.h>

#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "inside/keeper/reaper.h"

namespace sandboxd {
namespace {

// As Ctrl-C would, but sparing what earlier calls have left running.
void interrupt(pid_t leader, pid_t newest_spared) {
  ::kill(leader, SIGINT);
  for (const std::string& name : list_folder("/proc").value_or(std::vector<std::string>{})) {
    const auto pid = static_cast<pid_t>(leading_number(name).value_or(0));
    if (pid > newest_spared && pid != leader && ::getpgid(pid) == leader) ::kill(pid, SIGINT);
  }
}

}  // namespace

Result<> keep(int socket, const std::vector<std::string>& interpreter) {
  using Kind = wire::KeeperOrder::Kind;
  while (true) {
    auto packet = receive_packet(socket);
    if (!packet) return {};
    const auto order = TRY(packet->take_header<wire::KeeperOrder>());
    if (order.kind == Kind::interrupt) {
      interrupt(order.group, order.newest_pid);
      TRY(send_packet(socket, Packet::of(order)));
    } else if (order.kind == Kind::kill_group) {
      ::kill(-order.group, SIGKILL);
    } else if (!packet->fds.empty()) {
      start_reaper(order, packet->fds, interpreter);
    }
  }
}

Result<> withdraw(int socket) {
  TRY(check(::prctl(PR_SET_DUMPABLE, 0), "hide"));
  ::setsid();  // a cell's first process has a session already
  TRY(keep_only_fds({socket, socket, socket}));
  sigset_t all;
  sigfillset(&all);
  TRY(check(::sigprocmask(SIG_SETMASK, &all, nullptr), "block signals"));
  if (std::signal(SIGCHLD, SIG_IGN) == SIG_ERR) return fail_errno("ignore SIGCHLD");
  return {};
}

}  // namespace sandboxd
