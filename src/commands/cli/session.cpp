#include "base/codec/text.h"
#include "commands/cli/commands.h"
#include "commands/cli/follow.h"
#include "commands/cli/pages.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

Result<int> call_in_session(const DaemonOptions& daemon, const SessionOptions& options, const char* method,
                            LoadedJob call) {
  call.job.update({{"id", options.id}, {"stream", true}});
  if (options.wall_s) call.job["wall_s"] = *options.wall_s;
  const Fd folder = TRY(open_output_folder(options.artifact_folder));
  const auto connection = TRY(Daemon::reach(daemon, {{"id", options.id}}));
  const std::optional<Json> result =
      TRY(follow(connection->client(),
                 {method, std::move(call.job), std::move(call.uploads), !options.json, "session.interrupt"}));
  if (!result) return report_cancelled();
  if (!options.json) {
    const Json value = result->value(Json::json_pointer("/value/data/text~1plain"), Json());
    if (value.is_string()) TRY(print_line(value.get<std::string>()));
    TRY(print(STDERR_FILENO, (*result)["background_output"].get<std::string>()));
  }
  TRY(print_result(*result, options.json));
  if (folder) TRY(save_outputs(connection->client(), *result, folder));
  if (!folder && !options.json) warn_if_unsaved(*result);
  return exit_code_of(*result);
}

bool has_ended(Client& client, const std::string& session) {
  return session.starts_with("session_") && find_listed(client, session).value("state", "") == "finished";
}

Json contract_of(Client& client, const std::string& session) {
  return client.call("session.list", {{"id", session}})["sessions"].at(0)["contract"];
}

}  // namespace

Result<int> open_session(const DaemonOptions& daemon, const SessionOptions& options) {
  LoadedJob loaded = TRY(load_session(options.job));
  const auto connection = TRY(Daemon::reach(daemon, need_of(loaded.job)));
  const std::optional<Json> opened = TRY(follow(
      connection->client(), {"session.open", {{"job", std::move(loaded.job)}}, std::move(loaded.uploads)}));
  if (!opened) return report_cancelled();
  TRY(print_line(options.json ? to_text(*opened) : (*opened)["id"].get<std::string>()));
  return 0;
}

Result<int> run_in_session(const DaemonOptions& daemon, const SessionOptions& options) {
  const JobSource& source = options.job;
  if (source.code.has_value() != source.words.empty()) {
    return fail("name a script or give -c CODE, but not both; see --help");
  }
  const std::string code = source.code ? *source.code : TRY(read_input(source.words.front()));
  return call_in_session(daemon, options, "session.run", {{{"code", to_content(code)}}});
}

Result<int> exec_in_session(const DaemonOptions& daemon, const SessionOptions& options) {
  if (options.job.words.empty()) return fail("name a command, such as: sbx session exec ID -- ls -l");
  LoadedJob call{{{"argv", options.job.words}}};
  const auto odd = std::ranges::find_if_not(options.job.words, is_utf8);
  if (odd != options.job.words.end()) return fail("the argument " + in_quotes(*odd) + " is not UTF-8");
  if (!options.variables.empty()) call.job["env"] = TRY(parse_settings("--env", options.variables));
  if (!options.working_folder.empty()) call.job["cwd"] = options.working_folder;
  if (!options.user.empty()) call.job["user"] = options.user;
  if (has_redirected_input()) TRY(call.set_input("-"));
  return call_in_session(daemon, options, "session.exec", std::move(call));
}

Result<int> snapshot_session(const DaemonOptions& daemon, const std::string& session, const std::string& name,
                             bool with_memory) {
  Json params{{"id", session}, {"memory", with_memory}};
  if (!name.empty()) params["name"] = name;
  const Json saved = TRY(Daemon::reach(daemon, {{"id", session}}))->client().call("session.snapshot", params);
  TRY(print_line(saved["snapshot"].get<std::string>()));
  return 0;
}

Result<int> restore_session(const DaemonOptions& daemon, const std::string& session,
                            const std::string& snapshot, bool wants_memory) {
  Json params{{"id", session}, {"snapshot", snapshot}};
  if (!wants_memory) params["memory"] = false;  // an older daemon would refuse the field
  TRY(Daemon::reach(daemon, {{"id", session}}))->client().call("session.restore", params);
  return 0;
}

// Each id is printed as its session opens, so none is lost if a later one is refused.
Result<int> fork_session(const DaemonOptions& daemon, const std::string& session, std::size_t count,
                         bool wants_memory) {
  const auto connection = TRY(Daemon::reach(daemon, {{"id", session}}));
  Client& client = connection->client();
  const bool with_memory = wants_memory && can_save_memory(contract_of(client, session));
  const Json snapshot =
      client.call("session.snapshot", {{"id", session}, {"memory", with_memory}})["snapshot"];
  for (std::size_t sent = 0; sent < count; ++sent) {
    client.send("session.fork", {{"id", session}, {"snapshot", snapshot}});
  }
  std::optional<ClientError> refusal;
  for (std::size_t answered = 0; answered < count; ++answered) {
    const Json answer = client.receive().value_or(Json());
    if (answer.contains("error")) refusal.emplace(answer["error"]);
    if (answer.contains("result")) TRY(print_line(answer["result"]["id"].get<std::string>()));
  }
  client.call("snapshot.delete", {{"snapshot", snapshot}});  // its files stay for as long as the forks
  return refusal ? fail(refusal->what()) : Result<int>(0);
}

Result<int> close_session(const DaemonOptions& daemon, const SessionOptions& options) {
  const Fd folder = TRY(open_output_folder(options.artifact_folder));
  const auto connection = TRY(Daemon::reach(daemon, {{"id", options.id}}));
  Client& client = connection->client();
  Json result;
  try {
    result = client.call("session.close", {{"id", options.id}});
  } catch (const ClientError& error) {
    // One that has ended by itself still has outputs to hand over.
    if (error.reason() != "not_found" || !has_ended(client, options.id)) throw;
    result = client.call("job.wait", {{"id", options.id}});
  }
  TRY(print_result(result, options.json));
  if (folder) TRY(save_outputs(client, result, folder));
  if (!folder && !options.json) warn_if_unsaved(result);
  TRY(check_snapshot(result));
  return result["status"] == "sandbox_error" ? 1 : 0;
}

}  // namespace sandboxd::cli
