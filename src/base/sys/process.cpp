#include "base/sys/process.h"

#include <linux/sched.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Result<Process> start_process(std::uint64_t namespaces, const std::function<int()>& body) {
  int pidfd = -1;
  clone_args arguments{.flags = namespaces | CLONE_PIDFD,
                       .pidfd = reinterpret_cast<std::uintptr_t>(&pidfd),
                       .exit_signal = SIGCHLD};
  const long pid = TRY(check(::syscall(SYS_clone3, &arguments, sizeof arguments), "clone3"));
  if (pid == 0) {
    // An exception must not unwind into the parent's frames.
    [&]() noexcept { ::_exit(body()); }();
  }
  return Process{static_cast<pid_t>(pid), Fd(pidfd)};
}

Result<Fd> open_pidfd(pid_t pid) { return own(::syscall(SYS_pidfd_open, pid, 0), "pidfd_open"); }

void signal_process(const Fd& pidfd, int signal) {
  ::syscall(SYS_pidfd_send_signal, pidfd.get(), signal, nullptr, 0);
}

Result<int> wait_for(const Process& child) {
  siginfo_t ending{};
  // Not by its pidfd, which would not wait once a Watch has made a copy of it non-blocking.
  TRY(check(TEMP_FAILURE_RETRY(::waitid(P_PID, static_cast<id_t>(child.pid), &ending, WEXITED)), "waitid"));
  return ending.si_code == CLD_EXITED ? ending.si_status : 128 + ending.si_status;
}

Result<> keep_only_fds(const std::vector<int>& fds) {
  const int count = static_cast<int>(fds.size());
  std::vector<int> parked;  // above the targets, so that no source is overwritten
  for (const int fd : fds) parked.push_back(TRY(check(::fcntl(fd, F_DUPFD, count), "duplicate an fd")));
  int target = 0;
  for (const int fd : parked) TRY(check(::dup2(fd, target++), "dup2"));
  // gVisor takes a higher end for a negative one.
  TRY(check(::close_range(static_cast<unsigned>(count), INT32_MAX, 0), "close_range"));
  return {};
}

Error execute(const std::vector<std::string>& argv, const std::vector<std::string>* environment) {
  const std::vector<char*> variables =
      environment != nullptr ? c_strings(*environment) : std::vector<char*>{};
  ::execvpe(argv.front().c_str(), c_strings(argv).data(),
            environment != nullptr ? variables.data() : environ);
  return fail_errno("run", argv.front()).error();
}

Error execute_file(int file, const std::vector<std::string>& argv,
                   const std::vector<std::string>& environment) {
  if (::fcntl(file, F_SETFD, FD_CLOEXEC) == 0) {
    ::fexecve(file, c_strings(argv).data(), c_strings(environment).data());
  }
  return fail_errno("run", argv.front()).error();
}

Result<Fd> open_signal_fd(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  TRY(check(::sigprocmask(SIG_BLOCK, &set, nullptr), "block signals"));
  return own(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
}

int take_signal(int signal_fd) {
  signalfd_siginfo info{};
  return ::read(signal_fd, &info, sizeof info) == sizeof info ? static_cast<int>(info.ssi_signo) : 0;
}

void reset_signals() {
  for (int signal = 1; signal < NSIG; ++signal) std::ignore = std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

Result<std::string> install_prefix() {
  const std::filesystem::path program = TRY(read_link("/proc/self/exe"));
  const std::filesystem::path above = program.parent_path().parent_path();
  return (program.parent_path().string().ends_with("/libexec/sandboxd") ? above.parent_path() : above)
      .string();
}

}  // namespace sandboxd
