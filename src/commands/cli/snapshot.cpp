#include "commands/cli/commands.h"
#include "commands/cli/readable.h"

namespace sandboxd::cli {

Result<int> list_snapshots(const DaemonOptions& daemon, bool json) {
  std::vector<std::vector<std::string>> rows{{"ID", "NAMES", "POLICY", "CALLER", "MIB", "CREATED", "MEMORY"}};
  const auto list = [](Client& client) -> Json { return client.call("snapshot.list")["snapshots"]; };
  for (const Json& snapshot : TRY(Daemon::list_on_each(daemon, list))) {
    if (json) TRY(print_line(to_text(snapshot)));
    rows.push_back({snapshot["id"], in_words(snapshot["names"]), snapshot["policy"],
                    name_of_caller(snapshot["caller"]), in_mib(snapshot["bytes"]),
                    to_the_second(snapshot["created"]), in_words(snapshot.value("memory", false))});
  }
  if (!json) TRY(print_table(rows));
  return 0;
}

Result<int> remove_snapshots(const DaemonOptions& daemon, const std::vector<std::string>& snapshots) {
  return Daemon::for_each_named(daemon, "snapshot", snapshots,
                                [](Client& client, const std::string& snapshot) {
                                  client.call("snapshot.delete", {{"snapshot", snapshot}});
                                  return print_line(snapshot + " removed");
                                });
}

}  // namespace sandboxd::cli
