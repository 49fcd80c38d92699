#include "image/tool.h"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"
#include "confine/mounts.h"

namespace sandboxd {
namespace {

Result<> run_on_host(const Command& command, int output, const std::string& folder = "") {
  const auto start = [&]() -> Result<> {
    if (!folder.empty()) TRY(check(::chdir(folder.c_str()), "enter", folder));
    return std::unexpected(execute(command));
  };
  return run_child(command.front(), 0, start, {.output = output});
}

Result<> enter_image(const std::string& root, uid_t user) {
  TRY(make_mounts_private());
  TRY(bind_mount(root, root));
  TRY(check(::chdir(root.c_str()), "enter", root));
  TRY(pivot_here());
  TRY(take_identity(user, user));
  TRY(drop_capabilities());
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // a change of user clears it
  return {};
}

Result<> start_in_image(const std::string& root, const Command& command, uid_t user) {
  TRY(enter_image(root, user));
  const std::vector<std::string> environment{"PATH=/usr/bin", "HOME=/home/sandbox", "LANG=C.UTF-8",
                                             "PYTHONHASHSEED=0"};
  return std::unexpected(execute(command, &environment));
}

}  // namespace

// In a pid namespace, whatever the child leaves running ends with it.
Result<> run_child(const std::string& name, std::uint64_t namespaces, const std::function<Result<>()>& work,
                   const ChildFds& fds) {
  constexpr int kErrorFd = kChildsOwnFd - 1;
  const Fd nothing = TRY(open_at(AT_FDCWD, "/dev/null", O_RDONLY));
  const Fd error = TRY(memory_file("error", ""));
  const auto or_nothing = [&](int fd) { return fd >= 0 ? fd : nothing.get(); };
  const Process child = TRY(start_process(namespaces | CLONE_NEWPID, [&] {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!keep_only_fds(
            {or_nothing(fds.input), fds.output, STDERR_FILENO, error.get(), or_nothing(fds.own)}) ||
        ::close_range(kErrorFd, kChildsOwnFd, CLOSE_RANGE_CLOEXEC) != 0) {
      return 127;
    }
    const Result<> done = work();
    if (!done) std::ignore = write_all(kErrorFd, done.error().message);
    return done ? 0 : 127;
  }));
  const int code = TRY(wait_for(child));
  if (code == 0) return {};
  const std::string message = TRY(read_at(error.get(), 0, 8 * kKiB));
  return fail(message.empty() ? name + " failed with exit code " + std::to_string(code) : message);
}

Result<> run_tool(const Command& command, const std::string& folder) {
  return run_on_host(command, STDERR_FILENO, folder);
}

Result<std::string> ask_tool(const Command& command) {
  const Fd answer = TRY(memory_file("answer", ""));
  TRY(run_on_host(command, answer.get()));
  return read_at(answer.get(), 0, kMiB);
}

bool is_installed(const std::string& program) {
  const char* path = std::getenv("PATH");
  return std::ranges::any_of(split(path != nullptr ? path : "", ':'), [&](const std::string& folder) {
    return ::access((folder + "/" + program).c_str(), X_OK) == 0;
  });
}

Result<std::string> run_in_image(const std::string& root, const Command& command, uid_t user) {
  const Fd answer = TRY(memory_file("answer", ""));
  TRY(run_child(command.front(), CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC,
                [&] { return start_in_image(root, command, user); }, {.output = answer.get()}));
  return read_at(answer.get(), 0, kMiB);
}

}  // namespace sandboxd
