#include "mounter/disk_tool.h"

#include <sched.h>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"
#include "wire/mounter.h"

namespace sandboxd {

Result<> run_disk_tool(const std::string& task, const Fd& source, const Fd& target, const Fd& users) {
  const Fd printed = TRY(memory_file("printed", ""));
  const auto become_tool = [&]() -> Result<> {
    if (users) TRY(check(::setns(users.get(), CLONE_NEWUSER), "enter the namespace of the cell's users"));
    TRY(users ? take_identity(0, 0) : take_identity(wire::kCheckerUid, wire::kCheckerUid));
    if (!users) TRY(drop_capabilities());
    TRY(keep_only_fds(
        {source.get(), (target ? target : printed).get(), printed.get(), wire::kMounterToolFd}));
    return std::unexpected(execute_file(3, {"sandboxd-disk-tool", task}, {}));
  };
  const Process tool = TRY(start_process(CLONE_NEWPID | CLONE_NEWIPC, [&] {
    std::ignore = write_all(printed.get(), become_tool().error().message);
    return 127;
  }));
  const int code = TRY(wait_for(tool));
  if (code == 0 || (task == "check" && code < 4)) return {};  // e2fsck has then mended all
  // The rest of what it prints may hold the names of the job's files.
  const std::string why = code == 127 ? ": " + TRY(read_at(printed.get(), 0, 256)) : "";
  return fail("the " + task + " of its disk ended with code " + std::to_string(code) + why);
}

}  // namespace sandboxd
