#include "inside/keeper/reaper.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/users.h"
#include "inside/keeper/program_head.h"
#include "inside/keeper/programs.h"
#include "wire/frames.h"
#include "wire/realm.h"
#include "wire/steps.h"

namespace sandboxd {
namespace {

using wire::CommandReport;
using wire::KeeperOrder;

Result<> report(const Fd& control, CommandReport what, std::vector<Fd> fds = {}) {
  return send_packet(control.get(), Packet::of(what, {}, std::move(fds)));
}

class Reaper {
 public:
  Reaper(const KeeperOrder& order, const std::vector<Fd>& fds) : order_(order), fds_(fds) {}

  Result<> run(const std::vector<std::string>& interpreter) {
    if (order_.kind == KeeperOrder::Kind::interpreter) arguments_ = interpreter;
    TRY(report(control(), {CommandReport::Kind::accepted}));
    if (const auto started = start(); !started) return report_failure(started.error().code);
    TRY(report(control(), {CommandReport::Kind::started}, master_ ? fd_list(std::move(master_)) : fd_list()));
    // The command's streams end when the command has closed them.
    TRY(keep_only_fds({control().get()}));
    const Fd own_control(0);
    const int wait_status = TRY(watch(own_control));
    return report(own_control, {CommandReport::Kind::exited, wait_status, wire::monotonic_ns()});
  }

 private:
  [[nodiscard]] const Fd& control() const { return fds_[KeeperOrder::control]; }

  Result<> report_failure(int code) const {
    const bool is_missing =
        failure_ == CommandReport::Kind::not_started && code == ENOENT && !arguments_.empty();
    return send_packet(control().get(), Packet::of(CommandReport{failure_, code},
                                                   is_missing ? head_of_program(arguments_.front()) : ""));
  }

  Result<> take_parts() {
    const std::string parts = TRY(read_all(fds_[KeeperOrder::parts].get()));
    for (std::string_view rest = parts; const auto part = wire::take_frame(rest);) {
      const std::string text(part->payload);
      if (part->kind == wire::Frame::argument) arguments_.push_back(text);
      if (part->kind == wire::Frame::variable) {
        const std::size_t equals = text.find('=');
        TRY(check(::setenv(text.substr(0, equals).c_str(), text.substr(equals + 1).c_str(), 1), "setenv"));
      }
      if (part->kind == wire::Frame::user) TRY(become(text));
      if (part->kind == wire::Frame::folder && ::chdir(text.c_str()) != 0) {
        failure_ = CommandReport::Kind::no_folder;
        return fail_errno("enter", text);
      }
    }
    return {};
  }

  // The reaper too, so that it owns the terminal. Only root's descendants can change their user.
  Result<> become(const std::string& user) {
    const auto found = CellUser::find(user);
    if (!found) failure_ = CommandReport::Kind::no_user;
    return TRY(found).become();
  }

  Result<> open_terminal() {
    master_ = TRY(open_at(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY));
    const winsize size{order_.rows, order_.columns};
    TRY(check(::unlockpt(master_.get()), "unlock a terminal"));
    TRY(check(::ioctl(master_.get(), TIOCSWINSZ, &size), "size a terminal"));
    // By name, since gVisor lacks TIOCGPTPEER.
    unsigned number = 0;
    TRY(check(::ioctl(master_.get(), TIOCGPTN, &number), "find a terminal"));
    terminal_ = TRY(open_at(AT_FDCWD, "/dev/pts/" + std::to_string(number), O_RDWR | O_NOCTTY));
    TRY(check(::setenv("TERM", "xterm-256color", 0), "setenv"));
    return {};
  }

  Result<> start() {
    if (std::signal(SIGCHLD, SIG_DFL) == SIG_ERR) return fail_errno("watch for SIGCHLD");
    TRY(check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans"));
    TRY(take_parts());
    if (order_.kind == KeeperOrder::Kind::terminal) TRY(open_terminal());
    Pipe failure = TRY(make_pipe());
    command_ = TRY(check(::fork(), "fork"));
    if (command_ == 0) {
      std::ignore = write_all(failure.write.get(), std::to_string(become_command().error().code));
      ::_exit(1);
    }
    failure.write.reset();
    const auto error = leading_number(TRY(read_all(failure.read.get())));
    if (!error) return {};
    ::waitpid(command_, nullptr, 0);
    return fail("exec", static_cast<int>(*error));
  }

  // Every fd but these is closed on exec.
  Result<> become_command() const {
    TRY(check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "ask to end with the reaper"));
    TRY(check(::setsid(), "setsid"));
    if (terminal_) TRY(check(::ioctl(terminal_.get(), TIOCSCTTY, 0), "take the terminal"));
    for (const int stream : {0, 1, 2}) {
      const Fd& source = terminal_ ? terminal_ : fds_[KeeperOrder::input + static_cast<std::size_t>(stream)];
      TRY(check(::dup2(source.get(), stream), "dup2"));
    }
    if (order_.kind == KeeperOrder::Kind::interpreter) {
      TRY(check(::dup2(fds_[KeeperOrder::runner].get(), wire::kRunnerFd), "dup2"));
    }
    return std::unexpected(arguments_.front().empty() ? execute_python(arguments_)
                                                      : execute_command(arguments_));
  }

  // Gives the command's wait status.
  Result<int> watch(const Fd& own_control) {
    const Fd exits = TRY(open_signal_fd({SIGCHLD}));
    while (!status_) {
      std::array<pollfd, 2> waiting{{{exits.get(), POLLIN}, {own_control.get(), POLLIN}}};
      TRY(check(TEMP_FAILURE_RETRY(::poll(waiting.data(), waiting.size(), -1)), "poll"));
      take_signal(exits.get());
      while (reap(WNOHANG)) continue;
      if (status_ || waiting[1].revents == 0) continue;
      auto packet = receive_packet(own_control.get());
      const int signal = packet ? TRY(packet->take_header<wire::CommandSignal>()).signal : SIGKILL;
      ::kill(-command_, signal);
      if (signal == SIGKILL) kill_descendants();
    }
    return *status_;
  }

  bool reap(int options) {
    int status = 0;
    const pid_t child = ::waitpid(-1, &status, options | __WALL);
    if (child == command_) status_ = status;
    return child > 0;
  }

  // The children of each that dies become ours.
  void kill_descendants() {
    do {
      for (const std::string& child : split(read_file("/proc/thread-self/children").value_or(""), ' ')) {
        if (const auto pid = leading_number(child)) ::kill(static_cast<pid_t>(*pid), SIGKILL);
      }
    } while (reap(0));
  }

  const KeeperOrder& order_;
  const std::vector<Fd>& fds_;
  std::vector<std::string> arguments_;
  CommandReport::Kind failure_ = CommandReport::Kind::not_started;
  Fd master_, terminal_;
  pid_t command_ = 0;
  std::optional<int> status_;
};

}  // namespace

void start_reaper(const KeeperOrder& order, const std::vector<Fd>& fds,
                  const std::vector<std::string>& interpreter) {
  const pid_t reaper = ::fork();
  if (reaper == 0) ::_exit(Reaper(order, fds).run(interpreter) ? 0 : 1);
  if (reaper < 0) std::ignore = report(fds[KeeperOrder::control], {CommandReport::Kind::not_started, errno});
}

}  // namespace sandboxd
