#include "supervisor/jobs/check_task.h"

#include "base/codec/crypto.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::string_view kAdviser =
#include "adviser.inc"
    ;

// The job's code is only this program's input. It gets none of the job's files, datasets, packages or
// network.
Job adviser_for(const Plan& plan) {
  constexpr std::size_t kMaxNames = 2000;
  std::size_t room = 2 * kMiB;
  Json::object_t sources;
  Json names = Json::array();
  for (const auto& [path, file] : plan.job.files) {
    if (names.size() == kMaxNames) break;
    if (!path.ends_with(".py") && !path.ends_with(".so")) continue;
    names.push_back(path);
    if (!path.ends_with(".py") || file.kind == JobFile::Kind::link || file.kind == JobFile::Kind::folder) {
      continue;
    }
    const bool fits = !file.upload && file.content.size() <= room;
    if (fits) room -= file.content.size();
    sources.emplace_back(path, fits ? Json(to_base64(file.content)) : Json());
  }
  const Policy::Allow& allow = plan.policy->rules.allow;
  Job job{.policy = plan.job.policy, .code_sha256 = sha256(kAdviser)};
  job.files["main.py"] = {JobFile::Kind::plain, std::string(kAdviser)};
  job.labels["checks"] = plan.job.code_sha256;
  job.input = to_text({{"sources", std::move(sources)},
                       {"names", std::move(names)},
                       {"program", plan.job.is_command ? Json(plan.job.arguments.front()) : Json()},
                       {"packages", !plan.job.packages.empty()},
                       {"network", plan.has_network()},
                       {"datasets", plan.job.datasets},
                       {"subprocess", allow.subprocess},
                       {"sockets", allow.sockets},
                       {"native_code", allow.native_code}});
  return job;
}

Checked<Json> read_advice(const Json& json) {
  Json advice = Json::array();
  for (const Field& item : TRY(Field(json, "it").items(1000))) {
    const std::string kind = TRY(item["kind"].text());
    const std::string file = TRY(item["file"].text());
    const std::uint64_t line = TRY(item["line"].whole(0, 1e9));
    const std::string message = TRY(item["message"].text());
    advice.push_back({{"kind", kind}, {"file", file}, {"line", line}, {"message", message}});
  }
  return advice;
}

Json advice_in(const Outcome& outcome) {
  const auto json = parse_json(outcome.ending.status == Status::ok ? outcome.output.text(256 * kKiB) : "");
  if (auto advice = read_advice(json.value_or(Json(false)))) return std::move(*advice);
  const std::string message = "the code could not be read within the policy's usual limits (" +
                              std::string(name_of(outcome.ending.status)) + ")";
  return Json::array({{{"kind", "unchecked"}, {"file", ""}, {"line", 0}, {"message", message}}});
}

}  // namespace

Checked<Plan> CheckTask::plan_for(const Plan& checked, const Budget& budget) {
  Job adviser = adviser_for(checked);
  adviser.limits[Limit::memory_mib] = checked.limits[Limit::memory_mib];
  // Never a snapshot, whose files would run without the job's approval.
  if (checked.environment) adviser.image = checked.image_digest();
  return resolve_under(std::move(adviser), checked.policy, budget);
}

CheckTask::CheckTask(const TaskContext& context, std::shared_ptr<Call> call, Plan plan, Json contract)
    : Task(context, call->caller(), std::move(plan)), call_(std::move(call)), contract_(std::move(contract)) {
  demand_.queued_bytes += 2 * to_text(contract_).size();
}

void CheckTask::proceed() {
  call_->when_abandoned([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->stop(Ending::caller_hung_up());
  });
  enqueue();
}

void CheckTask::deliver(Outcome outcome) {
  contract_["advice"] = advice_in(outcome);
  contract_["note"] =
      "This is advice from reading the code, not a boundary. The contract holds whatever the code does.";
  call_->answer(contract_);
  refill_pool();
  forget();
}

}  // namespace sandboxd
