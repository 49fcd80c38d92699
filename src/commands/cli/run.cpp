#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/cli/follow.h"
#include "commands/cli/readable.h"
#include "commands/cli/verdicts.h"
#include "commands/common/job_file.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {

Result<int> run(const DaemonOptions& daemon, const RunOptions& options) {
  LoadedJob loaded = TRY(load_job(options.job));
  Json& job = loaded.job;
  const bool is_script = loaded.is_script;
  if (is_script && !job.contains("stdin") && has_redirected_input()) TRY(loaded.set_input("-"));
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
  const bool shows_cases = !options.json && result->contains("cases");
  if (shows_cases) TRY(print_verdicts(*result, cases));
  TRY(print_result(*result, options.json));
  if (shows_cases && has_verdict(*result)) TRY(print_score((*result)["passed"], (*result)["cases"].size()));
  if (!options.json && (*result)["contract"].value("emulated", false)) complain(kEmulationWarning);
  if (folder) TRY(save_outputs(connection->client(), *result, folder, is_script));
  if (!folder && !options.json) warn_if_unsaved(*result);
  TRY(check_snapshot(*result));
  return exit_code_of(*result);
}

}  // namespace sandboxd::cli
