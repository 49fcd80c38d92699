#include <sys/stat.h>

#include <csignal>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "base/sys/process.h"
#include "inside/agent/agent.h"
#include "inside/agent/vm_boot.h"

namespace sandboxd {

// A guest has no log.
void log::warning(std::string_view /*message*/) {}

namespace {

Result<> serve(std::vector<std::string> arguments) {
  if (arguments.size() < 3) return fail("only sandboxd starts this program");
  const std::string mode = arguments[1];
  const CellArguments cell = TRY(CellArguments::parse(std::span(arguments).subspan(2)));
  const bool is_writable = cell.users != wire::Users::of_read_only;
  ::umask(022);
  if (mode == "gvisor" && is_writable) {
    TRY(keep_own_copy_of_runtime());
    arguments[1] = "copied";
    return std::unexpected(execute(arguments));
  }
  std::ignore = std::signal(SIGPIPE, SIG_IGN);

  EventLoop loop;
  GuestRoot root = TRY(GuestRoot::plan(cell));
  JobCgroup cgroup = TRY(JobCgroup::make(mode == "vm"));
  std::string filter = TRY(read_file(wire::kFilterFile));
  GuestEnclosure enclosure(loop, cell, std::move(root), std::move(cgroup), std::move(filter),
                           TRY(open_signal_fd({SIGCHLD})));
  if (mode == "gvisor") TRY(write_all(STDOUT_FILENO, TRY(enclosure.start_template()) + "\n"));
  const auto agent =
      std::make_unique<Agent>(loop, enclosure, Fd(STDIN_FILENO), Fd(STDOUT_FILENO), mode == "vm");
  loop.run();
  return {};
}

}  // namespace
}  // namespace sandboxd

// The first process of a guest. Its stdin and stdout are the stream to the supervisor.
//   agent boot                       as a microVM's kernel starts it
//   agent vm CELL_ARGUMENT...        as that goes on
//   agent gvisor CELL_ARGUMENT...    a read-only one prints a line once it can be checkpointed
//   agent copied CELL_ARGUMENT...    as a writable one goes on
int main(int argc, char** argv) {
  using namespace sandboxd;
  const bool boots = argc == 2 && std::string_view(argv[1]) == "boot";
  const Result<> served = boots ? boot_vm() : serve({argv, argv + argc});
  if (served) return 0;
  const std::string& why = served.error().message;
  // A microVM has no stderr.
  std::ignore = boots || (argc > 1 && std::string_view(argv[1]) == "vm")
                    ? write_all(STDOUT_FILENO, wire::frame(wire::Frame::setup_failed, why))
                    : write_all(STDERR_FILENO, why + "\n");
  return 1;
}
