#include <algorithm>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "inside/driver/guest.h"
#include "wire/realm.h"

namespace sandboxd::driver {
namespace {

Result<> drive(std::vector<std::string> arguments) {
  const bool prepares = !arguments.empty() && arguments.front() == "prepare";
  if (prepares) arguments.erase(arguments.begin());
  if (arguments.size() < 3) return fail("only sandboxd starts this program");
  const auto* const name = std::ranges::find(wire::kRuntimeNames, arguments[0]);
  const Guest guest{static_cast<wire::Runtime>(name - wire::kRuntimeNames.begin()),
                    arguments[1] == "files",
                    {arguments.begin() + 2, arguments.end()}};
  const bool is_gvisor = guest.runtime == wire::Runtime::gvisor;
  if (prepares) {
    const std::vector<std::string> variables = split(TRY(read_file("/proc/self/environ")), '\0');
    return is_gvisor ? prepare_gvisor(guest, variables) : prepare_microvm(guest, variables);
  }
  TRY(check(::fcntl(wire::kRunnerFd, F_SETFD, FD_CLOEXEC), "keep the supervisor's socket from the runtime"));
  Packet order{TRY(read_exactly(wire::kRunnerFd, sizeof(wire::DriverOrder)))};
  const auto start = TRY(order.take_header<wire::DriverOrder>());
  return is_gvisor ? run_gvisor(guest, start) : run_microvm(guest, start);
}

}  // namespace
}  // namespace sandboxd::driver

// Starts a guest's runtime, on the host's side and as confined as that is:
//   driver [prepare] gvisor|kvm|tcg files|no-files CELL_ARGUMENT...
// With `prepare`, the realm's template has it make what all cells share. The last arguments are the agent's.
int main(int argc, char** argv) {
  const sandboxd::Result<> driven = sandboxd::driver::drive({argv + 1, argv + argc});
  if (!driven) std::ignore = sandboxd::write_all(STDERR_FILENO, driven.error().message + "\n");
  return driven ? 0 : 1;
}
