#include "launcher/service.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "confine/capabilities.h"
#include "launcher/state_folder.h"

namespace sandboxd {

Result<Process> start_service(const Service& service) {
  const Fd nothing = TRY(open_at(AT_FDCWD, "/dev/null", O_RDWR));
  std::vector<int> fds{nothing.get(), nothing.get(), STDERR_FILENO};
  fds.insert(fds.end(), service.fds.begin(), service.fds.end());
  fds.push_back(service.program.get());
  std::vector<std::string> argv{"sandboxd-" + service.name};
  argv.insert(argv.end(), service.arguments.begin(), service.arguments.end());

  const auto become_service = [&]() -> Result<> {
    reset_signals();
    // A service manager may send the first three to all of us, and the launcher answers for all.
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}) {
      std::ignore = std::signal(signal, SIG_IGN);
    }
    TRY(check(::setsid(), "setsid"));
    TRY(check(::chdir("/"), "enter", "/"));
    TRY(keep_only_fds(fds));
    if (service.account.user != 0) {
      TRY(take_identity(service.account.user, service.account.group));
      TRY(drop_capabilities());
      TRY(check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "ask to end with the launcher"));
    }
    return std::unexpected(execute_file(static_cast<int>(fds.size()) - 1, argv, {}));
  };
  return start_process(service.namespaces, [&] {
    log::error("start the " + service.name + ": " + become_service().error().message);
    return 1;
  });
}

void continue_stopped_children() {
  for (siginfo_t child{}; ::waitid(P_ALL, 0, &child, WSTOPPED | WNOHANG) == 0 && child.si_pid != 0;) {
    if (child.si_uid == supervisor_account().user || ::kill(child.si_pid, SIGCONT) != 0) continue;
    log::warning("helper process " + std::to_string(child.si_pid) + " was stopped, and is continued");
  }
}

}  // namespace sandboxd
