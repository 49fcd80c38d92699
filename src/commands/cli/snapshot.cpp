#include "commands/cli/commands.h"
#include "commands/cli/readable.h"

namespace sandboxd::cli {

Result<int> list_snapshots(const DaemonOptions& daemon, bool json) {
  std::vector<std::vector<std::string>> rows{{"ID", "NAMES", "POLICY", "CALLER", "MIB", "CREATED", "MEMORY"}};
  const Json answer = TRY(Daemon::reach(daemon))->client().call("snapshot.list");
  for (const Json& snapshot : answer["snapshots"]) {
    if (json) TRY(print_line(to_text(snapshot)));
    rows.push_back({snapshot["id"], in_words(snapshot["names"]), snapshot["policy"],
                    name_of_caller(snapshot["caller"]), in_mib(snapshot["bytes"]),
                    to_the_second(snapshot["created"]), in_words(snapshot.value("memory", false))});
  }
  if (!json) TRY(print_table(rows));
  return 0;
}

Result<int> remove_snapshots(const DaemonOptions& daemon, const std::vector<std::string>& snapshots) {
  const auto connection = TRY(Daemon::reach(daemon));
  int exit_code = 0;
  for (const std::string& snapshot : snapshots) {
    try {
      connection->client().call("snapshot.delete", {{"snapshot", snapshot}});
      TRY(print_line(snapshot + " removed"));
    } catch (const ClientError& error) {
      complain(error.what());
      exit_code = 1;
    }
  }
  return exit_code;
}

}  // namespace sandboxd::cli
