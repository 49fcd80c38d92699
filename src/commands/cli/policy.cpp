#include "base/codec/text.h"
#include "commands/cli/operator_commands.h"
#include "commands/cli/readable.h"
#include "commands/common/causes.h"
#include "commands/common/terminal.h"
#include "contract/field.h"

namespace sandboxd::cli {

Result<int> list_policies(const DaemonOptions& daemon, bool json) {
  const Json info = TRY(Daemon::reach(daemon))->client().call("daemon.info");
  std::vector<std::vector<std::string>> rows{{"NAME", "IMAGE", "START", "UP TO", "SIGNED", "APPROVE",
                                              "NETWORK", "FILESYSTEM", "ISOLATION", "OWNER"}};
  for (const Json& policy : info["policies"]) {
    if (json) {
      TRY(print_line(to_text(policy)));
    } else if (!policy["problem"].is_null()) {
      complain(in_words(policy["problem"]));
    } else {
      rows.emplace_back();
      for (const char* name :
           {"name", "image", "start", "max_classification", "require_signature", "approve", "network"}) {
        rows.back().push_back(in_words(policy[name]));
      }
      rows.back().insert(rows.back().end(), {policy.value("filesystem", "read_only"), isolation_of(policy),
                                             in_words(policy["owner"])});
    }
  }
  if (!json) TRY(print_table(rows));
  for (const Json& problem : info["reload_problems"]) {
    complain("the last reload failed: " + in_words(problem));
  }
  return 0;
}

Result<int> show_policy(const DaemonOptions& daemon, const std::string& name, bool json) {
  Json info = TRY(Daemon::reach(daemon))->client().call("daemon.info");
  Names names;
  for (Json& policy : info["policies"]) {
    names.emplace_back(policy["name"].get_ref<const std::string&>());
    if (names.back() != name) continue;
    if (!policy["problem"].is_null()) return fail(in_words(policy["problem"]));
    policy.erase("problem");
    if (!json && policy["callers"].is_null()) policy["callers"] = "whoever can reach the socket";
    TRY(json ? print_line(to_text(policy, 2)) : print_members(policy));
    return 0;
  }
  return fail("there is no policy " + in_quotes(name) + " that you may use; " + suggestion(name, names));
}

// A policy that only lacks its image or runtime is no error, since some of the shipped ones usually do.
Result<int> reload_daemon(const DaemonOptions& daemon, const std::string& reason) {
  const Json answer = TRY(Daemon::reach(daemon))->client().call("admin.reload", {{"reason", reason}});
  Json problems = answer["reload_problems"];
  Json not_ready = Json::array();
  for (const Json& policy : answer["unavailable"]) {
    has_cause(policy, Cause::policy_broken) ? problems.push_back(policy["problem"])
                                            : not_ready.push_back(policy["name"]);
  }
  TRY(print_line("in force: " + printable(in_words(answer["policies"]))));
  if (!not_ready.empty()) {
    TRY(print_line("without an image or runtime (see sbx policy list): " + printable(in_words(not_ready))));
  }
  for (const Json& problem : problems) complain(in_words(problem));
  return problems.empty() ? 0 : 1;
}

}  // namespace sandboxd::cli
