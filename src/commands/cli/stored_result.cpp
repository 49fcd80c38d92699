// sbx wait and sbx logs.

#include "base/codec/text.h"
#include "commands/cli/commands.h"
#include "commands/cli/follow.h"
#include "commands/cli/pages.h"
#include "commands/cli/readable.h"
#include "commands/cli/verdicts.h"
#include "commands/common/save_artifacts.h"

namespace sandboxd::cli {
namespace {

Result<> print_streams(const Json& result) {
  TRY(print(STDOUT_FILENO, stream_of(result, "stdout")));
  return print(STDERR_FILENO, stream_of(result, "stderr"));
}

Result<> print_history(const Json& result, const Json& listed) {
  TRY(print_streams(result));
  end_last_line_of_stderr(result);
  if (result.contains("cases")) {
    TRY(print_verdicts(result, {}));
    if (has_verdict(result)) TRY(print_score(result["passed"], result["cases"].size()));
  }
  std::string line = in_words(result["id"]);
  if (listed.contains("accepted")) line += ", accepted at " + to_the_second(listed["accepted"]) + ",";
  line += " ended as " + in_words(result["status"]);
  if (const Json cause = result.value("cause", Json()); !cause.is_null()) {
    line += " (cause " + in_words(cause) + ")";
  }
  const std::string message = result.value("message", "");
  complain(line + (message.empty() ? "." : ". " + message));
  return {};
}

// A script's outputs include the script, as main.py, which must not replace a file of the user's.
bool has_own_script(const Json& result) {
  return std::ranges::any_of(result["artifacts"], [&](const Json& artifact) {
    return artifact["path"] == "main.py" && artifact["sha256"] == result["contract"]["code_sha256"];
  });
}

bool has_files(const Json& result) {
  return result["artifacts"].size() > (has_own_script(result) ? 1U : 0U) || !result["displays"].empty();
}

Json read_stored(Client& client, const std::string& id) {
  try {
    return client.call("job.wait", {{"id", id}, {"keep", true}});
  } catch (const ClientError& error) {
    if (error.reason() != "not_found") throw;
    throw ClientError(
        error.what() + ("; if it ran, sbx audit show " + printable(id) + " still says how it ended"),
        error.reason(), error.cause());
  }
}

Result<> hand_over_outputs(Client& client, const Json& result, const Fd& folder, bool json) {
  if (folder) return copy_outputs(client, result, folder, has_own_script(result));
  if (!json && has_files(result)) warn_if_unsaved(result);
  return {};
}

}  // namespace

Result<int> wait_for_job(const DaemonOptions& daemon, const StoredResultOptions& options) {
  const Fd folder = TRY(open_output_folder(options.artifact_folder));
  const auto connection = TRY(Daemon::reach(daemon, {{"id", options.id}}));
  const Json result = connection->client().call("job.wait", {{"id", options.id}, {"keep", true}});
  if (!options.json) TRY(print_streams(result));
  TRY(print_ending(result, {}, options.json));
  TRY(hand_over_outputs(connection->client(), result, folder, options.json));
  // A regulated result is removed once it has been taken for good, which must not be before its files are
  // saved.
  if (result["contract"].value("classification", "") == "regulated" && (folder || !has_files(result))) {
    connection->client().call("job.wait", {{"id", options.id}});
  }
  TRY(check_snapshot(result));
  return exit_code_of(result);
}

Result<int> show_stored_result(const DaemonOptions& daemon, const StoredResultOptions& options) {
  const auto connection = TRY(Daemon::reach(daemon, {{"id", options.id}}));
  Client& client = connection->client();
  const Json listed = find_listed(client, options.id);
  if (listed.value("state", "finished") != "finished") {
    return fail(options.id + " has not ended yet; sbx wait shows its result once it has");
  }
  const Json result = read_stored(client, options.id);
  const Fd folder = TRY(open_output_folder(options.artifact_folder));
  TRY(options.json ? print_result(result, true) : print_history(result, listed));
  TRY(hand_over_outputs(client, result, folder, options.json));
  return 0;
}

}  // namespace sandboxd::cli
