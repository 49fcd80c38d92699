#include <csignal>

#include "cli/commands.h"
#include "cli/job_file.h"
#include "cli/save_artifacts.h"
#include "cli/terminal.h"
#include "contract/outcome.h"
#include "sys/files.h"

namespace sandboxd::cli {
namespace {

constexpr int kTimedOut = 124, kSignaled = 128;

int exit_code_of(const Json& result) {
  const std::string status = result["status"];
  if (status == "ok" || status == "error") return result["exit_code"];
  if (status == "timeout" || status == "cpu_limit") return kTimedOut;
  if (status == "memory_limit") return kSignaled + SIGKILL;
  if (status == "cancelled") return kSignaled + SIGINT;
  for (int signal = 1; status == "signaled" && signal < NSIG; ++signal) {
    if (result["signal"] == signal_name(signal)) return kSignaled + signal;
  }
  return kDidNotRun;
}

// Neither a terminal nor closed.
bool has_redirected_input() { return ::isatty(STDIN_FILENO) == 0 && errno != EBADF; }

// Gives nothing if a signal came while the job was queued, or came twice: hanging up then cancels it.
Result<std::optional<Json>> follow(Client& client, LoadedJob loaded, bool shows_output) {
  const Fd interrupts = TRY(open_signal_fd({SIGINT, SIGTERM}));
  const std::int64_t request = client.send("job.run", {{"job", std::move(loaded.job)}, {"stream", true}});
  Uploader uploader(client);
  uploader.expect(request, std::move(loaded.uploads));
  Json id;
  while (true) {
    std::optional<Json> received = client.receive({interrupts.get(), uploader.source()});
    if (!received && take_signal(interrupts.get()) == 0) {
      uploader.feed();
      continue;
    }
    if (!received) {
      if (id.is_null()) return std::nullopt;
      client.send("job.cancel", {{"id", std::exchange(id, {})}});
      continue;
    }
    Json& message = *received;
    if (uploader.take(message)) continue;
    if (message["id"] == request && message.contains("error")) throw ClientError(message["error"]);
    if (message["id"] == request) return std::optional(std::move(message["result"]));
    Json& params = message["params"];
    if (message["method"] == "job.started") id = params["id"];
    if (message["method"] == "job.output" && shows_output) {
      TRY(print(params["stream"] == "stdout" ? STDOUT_FILENO : STDERR_FILENO,
                from_content(params["content"]).value_or("")));
    }
  }
}

void explain(const Json& result) {
  const bool is_plain_exit = result["status"] == "error" && !result.contains("exec_errno") &&
                             result["limits_hit"].empty() && result["denials"].empty();
  if (result["status"] == "ok" || is_plain_exit) return;
  const auto& errors = result["stderr"].get_ref<const std::string&>();
  if (!errors.empty() && !errors.ends_with('\n')) std::ignore = print(STDERR_FILENO, "\n");
  complain(result["message"].get<std::string>());
}

// Or a few large runs would fill the caller's part of the store.
void free_stored_copy(Client& client, const std::string& id) {
  try {
    client.call("job.delete", {{"id", id}});
  } catch (const ClientError& error) {
    complain(std::string("the artifacts are saved, but the daemon's copy is not deleted: ") + error.what());
  }
}

Result<> save_artifacts(Client& client, const Json& result, const Fd& folder, bool is_script) {
  for (const Json& artifact : result["artifacts"]) {
    if (!is_script || artifact["path"] != "main.py") {
      TRY(save_artifact(client, result["id"], artifact, folder));
    }
  }
  for (const Json& skipped : result["skipped"]) {
    complain("skipped " + skipped["path"].get<std::string>() + " (" + skipped["reason"].get<std::string>() +
             ")");
  }
  const auto is_stored = [](const Json& artifact) { return !artifact.contains("content"); };
  if (std::ranges::any_of(result["artifacts"], is_stored)) free_stored_copy(client, result["id"]);
  return {};
}

}  // namespace

Result<int> run(const DaemonOptions& daemon, const RunOptions& options) {
  LoadedJob loaded = TRY(load_job(options.job));
  Json& job = loaded.job;
  const bool is_script = loaded.is_script;
  if (is_script && !job.contains("stdin") && has_redirected_input()) TRY(loaded.set_input("-"));
  Fd folder;
  if (!options.artifact_folder.empty()) {
    if (is_script) job["outputs"] = Json::array({"**"});
    if (!job.contains("outputs")) {
      return fail(R"(-o saves a job's outputs, and this job lists none; add "outputs": ["**"])");
    }
    TRY(make_folders(options.artifact_folder, 0777));
    folder = TRY(open_folder(options.artifact_folder));
  }

  const auto connection = TRY(Daemon::reach(daemon));
  const std::optional<Json> ended = TRY(follow(connection->client(), std::move(loaded), !options.json));
  reset_signals();
  if (!ended) {
    complain("The job was cancelled.");
    return kSignaled + SIGINT;
  }
  const Json& result = *ended;
  if (options.json) TRY(print_line(to_text(result, ::isatty(STDOUT_FILENO) == 1 ? 2 : -1)));
  if (!options.json) explain(result);
  if (folder) TRY(save_artifacts(connection->client(), result, folder, is_script));
  if (!folder && !options.json && !result["artifacts"].empty() && ::isatty(STDERR_FILENO) == 1) {
    complain("the job's artifacts were not saved; add -o DIR");
  }
  return exit_code_of(result);
}

Result<int> check_job(const DaemonOptions& daemon, const JobSource& job) {
  const Json params{{"job", TRY(load_job(job)).job}};
  TRY(print_line(to_text(TRY(Daemon::reach(daemon))->client().call("job.check", params), 2)));
  return 0;
}

}  // namespace sandboxd::cli
