#include <strings.h>

#include <cmath>
#include <filesystem>
#include <span>

#include "base/sys/files.h"
#include "commands/cli/case_folder.h"
#include "commands/cli/commands.h"
#include "commands/cli/follow.h"
#include "commands/cli/verdicts.h"
#include "commands/common/causes.h"
#include "contract/grading.h"

namespace sandboxd::cli {
namespace {

Result<LoadedJob> load_program(const JudgeOptions& options) {
  const std::filesystem::path path = options.program;
  if (open_folder(path)) {
    return fail(options.program + " is a folder; the program comes first, then its cases");
  }
  const std::vector<std::string>& command = options.job.words;
  if (!command.empty()) {
    const Json job{{"argv", command}, {"files", {{path.filename(), {{"path", options.program}}}}}};
    return load_paths(job, "");
  }
  if (!options.build.empty() ||
      (path.has_extension() && ::strcasecmp(path.extension().c_str(), ".py") != 0)) {
    return fail("give the command that runs " + options.program + " after --, as in: --build 'g++ " +
                "solution.cpp' -- ./a.out; only a Python script needs none");
  }
  return LoadedJob{{{"code", to_content(TRY(read_saved_text(options.program)))}}};
}

// All of the job but its cases.
Result<LoadedJob> load_judged(const JudgeOptions& options) {
  LoadedJob loaded = TRY(with_options(TRY(load_program(options)), options.job));
  if (!loaded.job.contains("policy")) loaded.job["policy"] = "grading";
  Json& grading = loaded.job["grading"] = {{"stop_at_failure", options.stops_at_failure}};
  if (options.tolerance) {
    if (!std::isfinite(*options.tolerance)) return fail("--tolerance takes a number, such as 1e-6");
    if (options.compare == "exact" || options.compare == "lines") {
      return fail("--tolerance goes only with --compare tokens or json");
    }
    grading.update({{"compare", "tokens"}, {"tolerance", *options.tolerance}});
  }
  if (!options.compare.empty()) grading["compare"] = options.compare;
  if (!options.checker.empty()) grading["checker"] = to_content(TRY(read_saved_text(options.checker)));
  if (!options.build.empty()) grading["build"] = {"sh", "-c", options.build};
  return loaded;
}

Result<Json> read_case(const CaseFiles& files, const JudgeOptions& options) {
  const bool is_exact = options.compare == "exact";
  Json test{{"stdin", to_content(TRY(read_case_file(files.inputs, is_exact)))}};
  if (files.answers.empty()) return test;
  const std::string answer = TRY(read_case_file(files.answers, is_exact));
  if (options.compare == "json" && !is_comparable_json(answer)) {
    return fail(files.answers.front() + " is not JSON, as --compare json needs");
  }
  test["expect"] = to_content(answer);
  return test;
}

// As many of the first cases as one job holds.
Result<Json> read_cases(std::span<const CaseFiles> cases, const Json& job, const JudgeOptions& options) {
  // An envelope holds its job as base64.
  const std::size_t max_bytes =
      (options.job.key_file.empty() ? kMaxMessageBytes : kMaxMessageBytes / 4 * 3) - (16 * kKiB);
  std::size_t bytes = to_text(job).size();
  Json tests = Json::array();
  for (const CaseFiles& files : cases.first(std::min(cases.size(), kMaxCases))) {
    if (bytes + files.bytes > max_bytes) break;
    Json test = TRY(read_case(files, options));
    bytes += to_text(test).size() + 1;
    if (bytes > max_bytes) break;
    tests.push_back(std::move(test));
  }
  if (!tests.empty()) return tests;
  return fail(cases.front().inputs.front() + " and its answer do not fit in the 64 MiB that a job can be");
}

Result<std::optional<Json>> run_cases(Client& client, LoadedJob loaded, const Json& tests,
                                      const JudgeOptions& options) {
  loaded.job["cases"] = tests;
  TRY(sign_if_asked(loaded, options.job));
  try {
    return run_and_follow(client, loaded, !options.json);
  } catch (const ClientError& error) {
    const bool lacks_default =
        options.job.policy.empty() &&
        (has_cause(error.json(), Cause::image_not_built) || has_cause(error.json(), Cause::no_such_policy));
    if (!lacks_default) throw;
    complain(error.what());
    return fail(R"(sbx judge uses the policy "grading" unless you name another, as in --policy default)");
  }
}

}  // namespace

Result<int> judge(const DaemonOptions& daemon, const JudgeOptions& options) {
  const LoadedJob loaded = TRY(load_judged(options));
  const std::vector<CaseFiles> cases = TRY(find_cases(options.folder, options.checker.empty()));
  std::unique_ptr<Daemon> connection;
  std::size_t passed = 0;
  int exit_code = 0;
  for (std::span<const CaseFiles> rest = cases; !rest.empty();) {
    const Json tests = TRY(read_cases(rest, loaded.job, options));
    if (!connection) connection = TRY(Daemon::reach(daemon, need_of(loaded.job)));
    std::optional<Json> answer = TRY(run_cases(connection->client(), loaded, tests, options));
    if (!answer) return report_cancelled();
    Json& result = *answer;
    for (std::size_t index = 0; index < tests.size(); ++index) {
      result["cases"][index]["name"] = rest[index].name;
    }
    rest = rest.subspan(tests.size());
    if (!options.json) TRY(print_verdicts(result, tests));
    TRY(print_result(result, options.json));
    TRY(check_snapshot(result));
    if (!has_verdict(result) || has_cause(result, Cause::build_failed)) return exit_code_of(result);
    passed += result["passed"].get<std::size_t>();
    if (exit_code == 0) exit_code = exit_code_of(result);
    if (exit_code != 0 && options.stops_at_failure) break;
  }
  if (!options.json) TRY(print_score(passed, cases.size()));
  return exit_code;
}

}  // namespace sandboxd::cli
