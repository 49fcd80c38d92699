#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/job_file.h"
#include "cli/save_artifacts.h"
#include "cli/terminal.h"

namespace sandboxd::cli {

Result<int> run(const DaemonOptions& daemon, const RunOptions& options) {
  LoadedJob loaded = TRY(load_job(options.job));
  Json& job = loaded.job;
  const bool is_script = loaded.is_script;
  if (is_script && !job.contains("stdin") && has_redirected_input()) TRY(loaded.set_input("-"));
  if (!options.artifact_folder.empty()) {
    if (is_script) job["outputs"] = Json::array({"**"});
    if (!job.contains("outputs")) {
      return fail(R"(-o saves a job's outputs, and this job lists none; add "outputs": ["**"])");
    }
  }
  const Fd folder = TRY(open_output_folder(options.artifact_folder));

  const auto connection = TRY(Daemon::reach(daemon));
  const std::optional<Json> result = TRY(follow(
      connection->client(),
      {"job.run", {{"job", std::move(job)}, {"stream", true}}, std::move(loaded.uploads), !options.json}));
  if (!result) return tell_cancelled();
  TRY(tell_result(*result, options.json));
  if (folder) TRY(save_outputs(connection->client(), *result, folder, is_script));
  if (!folder && !options.json) tell_unsaved(*result);
  return exit_code_of(*result);
}

Result<int> check_job(const DaemonOptions& daemon, const JobSource& job) {
  const Json params{{"job", TRY(load_job(job)).job}};
  TRY(print_line(to_text(TRY(Daemon::reach(daemon))->client().call("job.check", params), 2)));
  return 0;
}

}  // namespace sandboxd::cli
