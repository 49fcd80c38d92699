#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/cli/follow.h"
#include "commands/common/job_file.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

// Nobody stays to send its uploads, so they go into the job.
Result<int> submit(const DaemonOptions& daemon, LoadedJob loaded, const RunOptions& options) {
  if (loaded.is_script) loaded.job["outputs"] = Json::array({"**"});
  warn_if_input_is_awaited(loaded);
  TRY(loaded.take_in_uploads());
  TRY(sign_if_asked(loaded, options.job));
  const Json answer =
      TRY(Daemon::reach(daemon, need_of(loaded.job)))->client().call("job.submit", loaded.params());
  TRY(print_line(options.json ? to_text(answer) : answer["id"].get<std::string>()));
  return 0;
}

}  // namespace

Result<int> run(const DaemonOptions& daemon, const RunOptions& options) {
  LoadedJob loaded = TRY(load_job(options.job));
  Json& job = loaded.job;
  const bool is_script = loaded.is_script;
  if (is_script && !job.contains("stdin") && has_redirected_input()) TRY(loaded.set_input("-"));
  if (options.detaches) return submit(daemon, std::move(loaded), options);
  if (!options.artifact_folder.empty() && !loaded.is_envelope()) {
    if (is_script) job["outputs"] = Json::array({"**"});
    if (!job.contains("outputs")) {
      return fail(R"(-o saves a job's outputs, and this job lists none; add "outputs": ["**"])");
    }
  }
  if (!options.job.key_file.empty()) warn_if_input_is_awaited(loaded);
  const Json cases = job.value("cases", Json());
  TRY(sign_if_asked(loaded, options.job));
  const Fd folder = TRY(open_output_folder(options.artifact_folder));

  const auto connection = TRY(Daemon::reach(daemon, need_of(job)));
  const std::optional<Json> result = TRY(run_and_follow(connection->client(), loaded, !options.json));
  if (!result) return report_cancelled();
  TRY(print_ending(*result, cases, options.json));
  if (folder) TRY(save_outputs(connection->client(), *result, folder, is_script));
  if (!folder && !options.json) warn_if_unsaved(*result);
  TRY(check_snapshot(*result));
  return exit_code_of(*result);
}

}  // namespace sandboxd::cli
