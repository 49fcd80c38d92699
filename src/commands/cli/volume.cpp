#include "commands/cli/commands.h"
#include "commands/cli/readable.h"

namespace sandboxd::cli {

Result<int> list_volumes(const DaemonOptions& daemon, bool json) {
  std::vector<std::vector<std::string>> rows{
      {"VOLUME", "POLICY", "CALLER", "MIB", "SIZE", "IN USE", "CREATED"}};
  const Json answer = TRY(Daemon::reach(daemon))->client().call("volume.list");
  for (const Json& volume : answer["volumes"]) {
    if (json) TRY(print_line(to_text(volume)));
    rows.push_back({volume["volume"], volume["policy"],
                    volume["caller"].is_null() ? "(shared)" : name_of_caller(volume["caller"]),
                    in_mib(volume["bytes"]), in_words(volume["size_mib"]),
                    volume["in_use"] == true ? "yes" : "no", to_the_second(volume["created"])});
  }
  if (!json) TRY(print_table(rows));
  return 0;
}

Result<int> remove_volume(const DaemonOptions& daemon, const std::string& policy, const std::string& name,
                          std::optional<uid_t> owner) {
  Json params{{"policy", policy.empty() ? "default" : policy}, {"volume", name}};
  if (owner) params["uid"] = *owner;
  TRY(Daemon::reach(daemon))->client().call("volume.delete", params);
  TRY(print_line(name + " removed"));
  return 0;
}

}  // namespace sandboxd::cli
