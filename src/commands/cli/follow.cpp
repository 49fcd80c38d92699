#include "commands/cli/follow.h"

#include <csignal>

#include "base/sys/files.h"
#include "clients/cpp/rpc_stream.h"
#include "commands/cli/commands.h"
#include "commands/cli/readable.h"
#include "commands/cli/verdicts.h"
#include "commands/common/causes.h"
#include "commands/common/terminal.h"
#include "contract/outcome.h"

namespace sandboxd::cli {
namespace {

Result<std::optional<Json>> await_result(Client& client, LongCall call) {
  const Fd interrupts = TRY(open_signal_fd({SIGINT, SIGTERM}));
  Uploader uploader(client);
  const std::int64_t request = uploader.send(call.method, call.params, opener_of(std::move(call.uploads)));
  Json id;
  while (true) {
    std::optional<Json> received = uploader.receive(interrupts.get());
    if (!received) {
      if (take_signal(interrupts.get()) == 0) continue;
      if (id.is_null()) return std::nullopt;
      client.send(call.stop_method, {{"id", std::exchange(id, {})}});
      continue;
    }
    Json& message = *received;
    if (message["id"] == request) return std::optional(result_of(std::move(message)));
    Json& params = message["params"];
    if (message["method"] == "job.started") id = params["id"];
    if (message["method"] == "job.waiting") {
      id = params["id"];
      complain("waiting for someone else to run: sbx approve " + id.get<std::string>());
    }
    if (message["method"] == "job.output" && call.shows_output) {
      TRY(print(params["stream"] == "stdout" ? STDOUT_FILENO : STDERR_FILENO,
                from_content(params["content"]).value_or("")));
    }
  }
}

// The table of verdicts shows neither how a build failed nor how a checker did.
bool has_unseen_failure(const Json& result) {
  return has_cause(result, Cause::build_failed) || !result["contract"]["grading"]["checker_sha256"].is_null();
}

// A program that fails its cases cannot choose the code, or it could pass for one that was never judged.
std::optional<int> exit_code_of_cases(const Json& result) {
  if (has_cause(result, Cause::deadline)) return kDidNotRun;
  if (result["status"] != "error" && result["status"] != "signaled") return std::nullopt;
  const bool lacks_compiler =
      has_cause(result, Cause::build_failed) && (result["exit_code"] == 126 || result["exit_code"] == 127);
  const bool never_started = result.contains("exec_errno") && result["passed"] == 0;
  return lacks_compiler || never_started ? kDidNotRun : 1;
}

// The job's own output and exit code then say all that there is to say.
bool is_plain_exit(const Json& result) {
  if (result["status"] != "error" || result.contains("exec_errno")) return false;
  if (!result["limits_hit"].empty() || !result["denials"].empty()) return false;
  if (result.contains("cases")) return !has_unseen_failure(result);
  return has_cause(result, Cause::exit_code) && !result.contains("hint");
}

void explain(const Json& result) {
  const bool has_lost_outputs = !result["skipped"].empty() && !result.value("message", "").empty();
  const bool is_plain = result["status"] == "ok" || is_plain_exit(result);
  if (is_plain && result.value("state_kept", true) && !has_lost_outputs) return;
  end_last_line_of_stderr(result);
  complain(result["message"].get<std::string>());
}

}  // namespace

Result<std::optional<Json>> follow(Client& client, LongCall call) {
  auto result = await_result(client, std::move(call));
  reset_signals();
  return result;
}

void warn_if_input_is_awaited(const LoadedJob& loaded) {
  const auto input = loaded.uploads.find("");
  if (input == loaded.uploads.end() || input->second.file != "-" || is_readable(STDIN_FILENO)) return;
  complain("reading stdin to its end, since it must be sent together with this job");
}

Result<std::optional<Json>> run_and_follow(Client& client, LoadedJob& loaded, bool shows_output) {
  const auto attempt = [&] {
    Json params = loaded.params();
    params["stream"] = true;
    return follow(client, {"job.run", std::move(params), loaded.uploads, shows_output});
  };
  try {
    return attempt();
  } catch (const ClientError& error) {
    // Only the daemon knows that the job needs approval.
    if (!has_cause(error.json(), Cause::upload_not_pinned) || loaded.is_envelope()) throw;
  }
  warn_if_input_is_awaited(loaded);
  TRY(loaded.pin());
  return attempt();
}

void end_last_line_of_stderr(const Json& result) {
  const auto& errors = result["stderr"].get_ref<const std::string&>();
  if (!errors.empty() && !errors.ends_with('\n')) std::ignore = print(STDERR_FILENO, "\n");
}

Result<> print_result(const Json& result, bool json) {
  if (json) return print_line(to_text(result, ::isatty(STDOUT_FILENO) == 1 ? 2 : -1));
  explain(result);
  return {};
}

Result<> print_ending(const Json& result, const Json& cases, bool json) {
  const bool shows_cases = !json && result.contains("cases");
  if (shows_cases) TRY(print_verdicts(result, cases));
  TRY(print_result(result, json));
  if (shows_cases && has_verdict(result)) TRY(print_score(result["passed"], result["cases"].size()));
  if (!json && result["contract"].value("emulated", false)) complain(kEmulationWarning);
  return {};
}

Result<> check_snapshot(const Json& result) {
  const Json name = result.value(Json::json_pointer("/contract/save_as"), Json());
  if (name.is_null() || !result.value("snapshot", Json()).is_null()) return {};
  const std::string why = result.value("message", "");
  return fail("the snapshot " + to_text(name) + " was not saved" + (why.empty() ? "" : ": " + why));
}

int exit_code_of(const Json& result) {
  constexpr int kTimedOut = 124;
  if (const auto code = result.contains("cases") ? exit_code_of_cases(result) : std::nullopt) return *code;
  const std::string status = result["status"];
  if (status == "ok" || status == "error") return result["exit_code"];
  if (status == "timeout" || status == "cpu_limit") return kTimedOut;
  if (status == "memory_limit") return kSignaled + SIGKILL;
  if (status == "cancelled") return kSignaled + SIGINT;
  const auto signal = status == "signaled" ? signal_named(result["signal"].get<std::string>()) : std::nullopt;
  return signal ? kSignaled + *signal : kDidNotRun;
}

int report_cancelled() {
  complain("The job was cancelled.");
  return kSignaled + SIGINT;
}

bool has_redirected_input() { return ::isatty(STDIN_FILENO) == 0 && errno != EBADF; }

}  // namespace sandboxd::cli
