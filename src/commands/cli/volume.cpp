#include "commands/cli/commands.h"
#include "commands/cli/readable.h"

namespace sandboxd::cli {

Result<int> list_volumes(const DaemonOptions& daemon, bool json) {
  std::vector<std::vector<std::string>> rows{
      {"VOLUME", "POLICY", "CALLER", "MIB", "SIZE", "IN USE", "CREATED"}};
  const auto list = [](Client& client) -> Json { return client.call("volume.list")["volumes"]; };
  for (const Json& volume : TRY(Daemon::list_on_each(daemon, list))) {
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
                          std::optional<uid_t> owner, const std::string& owner_name) {
  Json params{{"policy", policy.empty() ? "default" : policy}, {"volume", name}};
  if (owner) params["uid"] = *owner;
  if (!owner_name.empty()) params["caller_name"] = owner_name;
  TRY(Daemon::reach(daemon))->client().call("volume.delete", params);
  TRY(print_line(name + " removed"));
  return 0;
}

}  // namespace sandboxd::cli
