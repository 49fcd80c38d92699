#include "inside/keeper/first_process.h"

#include <sys/prctl.h>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "inside/forking/case_loop.h"
#include "inside/keeper/delivery.h"
#include "inside/keeper/keeper.h"
#include "inside/keeper/program_head.h"
#include "inside/keeper/programs.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Result<> tell(wire::Frame kind, std::string_view payload = {}) {
  return write_all(wire::kRunnerFd, wire::frame(kind, payload));
}

Result<> announce_start() {
  return tell(wire::Frame::started, std::to_string(wire::monotonic_ns()) + " fresh");
}

// `mode` is one of those in the runner's start.py.
std::vector<std::string> python_command(const char* mode, const Delivery& job) {
  std::vector<std::string> argv{"", std::string(wire::kRuntimeFolder) + "/boot.py", mode,
                                job.exception_limit};
  argv.insert(argv.end(), job.arguments.begin(), job.arguments.end());
  return argv;
}

// The job has started, so a failure is its own, with a shell's exit code.
int fail_as_job(const Error& error) {
  std::ignore = write_all(STDERR_FILENO, "sandboxd: " + error.message + "\n");
  return 126;
}

int run(wire::Frame how, const char* mode_of_code, const Delivery& job) {
  if (const auto entered = job.enter(); !entered) return fail_as_job(entered.error());
  if (how != wire::Frame::run_command) {
    return fail_as_job(
        execute_python(python_command(how == wire::Frame::take_calls ? "calls" : mode_of_code, job)));
  }
  ::fcntl(wire::kRunnerFd, F_SETFD, FD_CLOEXEC);
  const int code = execute_command(job.arguments).code;
  const std::string head = code == ENOENT ? head_of_program(job.arguments.front()) : "";
  std::ignore = tell(wire::Frame::exec_failed, std::to_string(code) + '\0' + head);
  return code == ENOENT ? 127 : 126;
}

int run_each_case(Delivery& job) {
  const auto nothing = open_at(AT_FDCWD, "/dev/null", O_RDONLY);
  if (!nothing || ::dup2(nothing->get(), STDIN_FILENO) < 0) return 1;
  job.arguments.clear();
  runner::serve_cases();
  const Result<wire::Frame> how = job.receive();
  if (!announce_start()) return 1;
  return how ? run(*how, "case", job) : fail_as_job(how.error());
}

Result<> become_keeper(const Delivery& job) {
  Packet order = TRY(receive_packet(wire::kRunnerFd));
  if (order.fds.empty()) return fail("the keeper's socket did not arrive");
  TRY(withdraw(order.fds.front().release()));
  return keep(0, python_command("session", job));
}

}  // namespace

int run_first_process() {
  using wire::Frame;
  if (::prctl(PR_SET_DUMPABLE, 0) != 0 || !tell(Frame::waiting)) return 1;
  Delivery job;
  const Result<Frame> how = job.receive();
  if (!how) std::ignore = tell(Frame::setup_failed, how.error().message);
  if (!how || !announce_start()) return 1;
  if (*how == Frame::open_session || *how == Frame::open_session_afresh) return become_keeper(job) ? 0 : 1;
  if (*how == Frame::open_cases || *how == Frame::open_cases_afresh) return run_each_case(job);
  return run(*how, "job", job);
}

}  // namespace sandboxd
