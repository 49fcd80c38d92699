#include "commands/build/step_runner.h"

#include "base/codec/crypto.h"
#include "commands/build/jobs.h"
#include "commands/build/words.h"
#include "commands/common/terminal.h"

namespace sandboxd::build {
namespace {

// A job is the only way to save settings, so those that follow the last step need one that changes no file.
std::optional<Step> closing_step(const BuildPlan& plan) {
  const Stage* stage = &plan.stages.back();
  while (stage->steps.empty() && std::holds_alternative<std::size_t>(stage->base)) {
    stage = &plan.stages.at(std::get<std::size_t>(stage->base));
  }
  const ImageSettings& wanted = plan.stages.back().settings;
  if (!stage->steps.empty() && stage->steps.back().settings == wanted) return std::nullopt;
  return Step{.origin = {0, "save the settings"},
              .kind = Step::Kind::folder,
              .argv = {kCopier, "folder", "/"},
              .settings = wanted};
}

// On one short line.
std::string summary_of(const Origin& origin) {
  constexpr std::size_t kMaxBytes = 160;
  std::string summary;
  for (const std::string& word : words_of(origin.text, '\\')) {
    summary.append(summary.empty() ? "" : " ").append(word);
  }
  if (summary.size() > kMaxBytes) {
    summary = std::string(without_partial_end(summary.substr(0, kMaxBytes))) + "...";
  }
  return printable(summary);
}

}  // namespace

StepRunner::StepRunner(Client& client, const Context& context, JobTerms terms)
    : client_(client),
      context_(context),
      terms_(std::move(terms)),
      draft_name_(std::string(kCachePrefix) + "draft-" + random_hex(12)) {}

// After a success the name stays. Another build may have taken the snapshot's other names meanwhile, and it
// would be deleted with its last.
StepRunner::~StepRunner() {
  if (has_failed_draft_) drop_snapshot(client_, draft_name_);
}

Result<Base> StepRunner::run(const BuildPlan& plan) {
  const std::optional<Step> closing = closing_step(plan);
  total_ = closing ? 1 : 0;
  for (const Stage& stage : plan.stages) total_ += stage.steps.size();
  for (const Stage& stage : plan.stages) {
    Base head = base_of(stage.base);
    for (const Step& step : stage.steps) head = TRY(during(step.origin.place(), take_step(step, head)));
    stages_.push_back(std::move(head));
  }
  if (!closing) return stages_.back();
  return during(closing->origin.text, take_step(*closing, stages_.back()));
}

const Base& StepRunner::base_of(const Source& source) const {
  const Base* base = std::get_if<Base>(&source);
  return base != nullptr ? *base : stages_.at(std::get<std::size_t>(source));
}

// As the copier needs it, whatever the base's own settings are.
Json StepRunner::job_on(const Base& base) const {
  Json job = terms_.common;
  job[base.is_snapshot ? "from" : "image"] = base.id;
  job["cwd"] = "/";
  if (terms_.has_root) job["user"] = "0:0";
  return job;
}

Json StepRunner::job_of(const Step& step, const Base& parent) const {
  Json job = job_on(parent);
  job["argv"] = step.argv;
  job["save_as"] = draft_name_;
  job["save_settings"] = step.settings.to_json();
  job["labels"] = {{"build_line", std::to_string(step.origin.line)}};
  if (step.kind == Step::Kind::copy || step.kind == Step::Kind::add) job["stdin"] = {{"upload", true}};
  if (step.kind != Step::Kind::run) return job;
  job["env"] = step.variables;
  job.erase("user");
  if (!step.settings.user.empty()) job["user"] = step.settings.user;
  if (!step.settings.folder.empty()) job["cwd"] = step.settings.folder;
  if (!step.input.empty()) job["stdin"] = step.input;
  if (!terms_.network.empty()) job["network"] = terms_.network;
  return job;
}

Result<Base> StepRunner::take_step(const Step& step, const Base& parent) {
  try {
    return find_or_run(step, parent);
  } catch (const ClientError& error) {
    return fail(error.what());
  }
}

Result<Base> StepRunner::find_or_run(const Step& step, const Base& parent) {
  std::optional<Payload> payload;
  Json key = Json::array({terms_.common.at("policy"), parent.id, std::to_underlying(step.kind), step.argv,
                          step.variables, step.input, step.settings.to_json()});
  if (step.from) {
    key.push_back(base_of(*step.from).id);
    key.push_back(step.sources);
  } else if (step.kind == Step::Kind::copy || step.kind == Step::Kind::add) {
    payload = TRY(Payload::select(context_, step));
    key.push_back(TRY(payload->hash()));
  }
  const std::string cache_name = kCachePrefix + sha256(to_text(key)).substr(0, 48);
  const auto look_up = [&] {
    return terms_.ignores_cache ? std::nullopt : find_snapshot(client_, cache_name);
  };

  const std::optional<Base> found = look_up();
  ++(found ? cached_ : ran_);
  const std::string count = std::to_string(ran_ + cached_) + '/' + std::to_string(total_);
  std::ignore = cli::print(STDERR_FILENO,
                           '[' + count + "] " + summary_of(step.origin) + (found ? " (cached)\n" : "\n"));
  if (found) return *found;

  has_failed_draft_ = true;
  const std::string id = TRY(run_job(step, parent, payload));
  has_failed_draft_ = false;
  // Another build may have finished this step meanwhile. Then both go on from the same snapshot.
  if (const std::optional<Base> earlier = look_up()) {
    drop_snapshot(client_, id);
    return *earlier;
  }
  client_.call("snapshot.name", {{"snapshot", id}, {"name", cache_name}});
  return Base{id, true, step.settings};
}

Result<std::string> StepRunner::run_job(const Step& step, const Base& parent,
                                        const std::optional<Payload>& payload) {
  Fd fetched;
  if (step.from) fetched = TRY(fetch_archive(client_, job_on(base_of(*step.from)), step.sources));
  const auto open_input = [&](const std::string&) -> Result<UploadSource> {
    if (payload) return payload->stream();
    return UploadSource::of_file(std::move(fetched), "the copied files", std::nullopt, 512 * kKiB);
  };
  return run_step_job(client_, job_of(step, parent), open_input);
}

}  // namespace sandboxd::build
