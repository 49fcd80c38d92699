#include "supervisor/jobs/intake.h"

#include <algorithm>

#include "base/sys/files.h"
#include "contract/controls.h"
#include "contract/description.h"
#include "supervisor/jobs/check_task.h"
#include "supervisor/jobs/session_task.h"
#include "supervisor/jobs/submitted_task.h"
#include "supervisor/jobs/unfinished.h"

namespace sandboxd {

// A caller who has been taken off a policy must not get at its files through another.
SnapshotFinder Intake::snapshots_of(const Caller& caller) const {
  return [this, &caller](const std::string& wanted) -> Checked<std::shared_ptr<const Snapshot>> {
    auto snapshot = TRY(jobs_.context().snapshots.use(caller.id(), wanted));
    const auto policy = find_policy(snapshot->policy, caller, catalog_);
    if (policy || policy.error().cause == Cause::no_such_policy) return snapshot;
    return refuse(policy.error().cause,
                  "the snapshot's own policy must admit its caller, but " + policy.error().message);
  };
}

Checked<Plan> Intake::resolve_for(const Caller& caller, Job job) const {
  return resolve(std::move(job), caller, catalog_, snapshots_of(caller));
}

Checked<Plan> Intake::grant(Checked<Job> job, const Caller& caller) const {
  Plan plan = TRY(resolve_for(caller, TRY(std::move(job))));
  TRY(check_deadline(plan, moment_now()));
  if (!plan.signer.empty()) TRY(replay_guard_.check(plan));
  TRY(switches_.check(plan));
  return plan;
}

void Intake::run_job(const std::shared_ptr<Call>& call, Checked<Job> job, Delivery delivery) {
  accept(call, std::move(job), [&](Plan plan) {
    return jobs_.accept(std::make_shared<JobTask>(jobs_.context(), store_, packages_, approvals_, call,
                                                  std::move(plan), delivery));
  });
}

void Intake::submit_job(const std::shared_ptr<Call>& call, Checked<Job> job, std::string request) {
  accept(call, std::move(job), [&](Plan plan) -> Checked<> {
    Reservation memory = TRY(jobs_.context().admission.hold_bytes(call->caller().id(), request.size()));
    return jobs_.accept(
        std::make_shared<SubmittedTask>(jobs_.context(), store_, packages_, approvals_, call, std::move(plan),
                                        SubmittedTask::Request{std::move(request), std::move(memory)}));
  });
}

void Intake::resume_unfinished() {
  AuditLog& audit = jobs_.context().audit;
  for (const Unfinished& left : store_.take_unfinished()) {
    const bool is_waiting = store_.folder_of(left.id).is_waiting();
    // One that the log has ended, as by a cancellation, or does not know at all, must not run.
    if (!is_waiting || !audit.is_open(left.id)) {
      store_result_of(left, {.ending = ending_of_lost(left, is_waiting)}, store_);
    } else if (const Checked<> resumed = resume(left); !resumed) {
      const Outcome outcome{.ending = ending_of_refused(resumed.error())};
      audit.record({"job.finished", left.id, left.submission.caller.to_json(), audit_facts(outcome)});
      store_result_of(left, outcome, store_);
    }
  }
}

// It gets what the policies grant now. Its nonce is its own, and a pause only keeps it in the queue.
Checked<> Intake::resume(const Unfinished& left) {
  ReadBack read = TRY(read_back(left, store_, *catalog_.keys));
  // Names keep the meaning that they had when it was accepted.
  const Field accepted(left.submission.contract, "its contract");
  if (!read.job.from.empty()) read.job.from = TRY(accepted["from"].text());
  if (!read.job.image.empty()) read.job.image = TRY(accepted["image_digest"].text());
  Plan plan = TRY(resolve_for(left.submission.caller, std::move(read.job)));
  TRY(check_deadline(plan, moment_now()));
  TRY(switches_.check_not_blocked(plan));
  if (plan.is_regulated() && left.submission.key_id.empty()) {
    return refuse(Cause::classification, "the job counts as regulated, but was stored without a key");
  }
  jobs_.resume(std::make_shared<SubmittedTask>(jobs_.context(), store_, packages_, approvals_, left,
                                               std::move(plan), read.request_bytes));
  return {};
}

void Intake::open_session(const std::shared_ptr<Call>& call, Checked<Job> job) {
  accept(call, std::move(job), [&](Plan plan) -> Checked<> {
    TRY(check_room_for_session(call->caller(), plan));
    return jobs_.accept(
        std::make_shared<SessionTask>(jobs_.context(), store_, packages_, call, std::move(plan)));
  });
}

// Only one cell can have a volume, and all forks would save under one name.
void Intake::fork_session(const std::shared_ptr<Call>& call, Job job, const std::string& snapshot) {
  job.from = snapshot;
  job.image.clear();
  job.volumes.clear();
  job.save_as.clear();
  job.saved_settings.reset();
  open_session(call, std::move(job));
}

Checked<Plan> Intake::grant_restore(const Caller& caller, Plan session, const std::string& snapshot) const {
  // It keeps its revision, whose list of images may have grown since.
  const auto current = find_policy(session.job.policy, caller, catalog_);
  if (current && (*current)->listing.revision == session.policy->listing.revision) session.policy = *current;
  Checked<Plan> plan = resolve_restore(std::move(session), snapshot, snapshots_of(caller));
  if (plan) {
    if (const Checked<> allowed = switches_.check(*plan); !allowed) plan = std::unexpected(allowed.error());
  }
  if (!plan && plan.error().field == "/from") plan.error().field = "/snapshot";
  return plan;
}

void Intake::check_job(const std::shared_ptr<Call>& call, Checked<Job> job, bool explains) {
  const auto check = [&]() -> Checked<> {
    const Plan plan = TRY(grant(std::move(job), call->caller()));
    if (!explains) {
      call->answer(plan.contract(plan.starts_fresh()));
      return {};
    }
    Plan reading = TRY(CheckTask::plan_for(plan, catalog_.config.budget));
    return jobs_.accept(
        std::make_shared<CheckTask>(jobs_.context(), call, std::move(reading), explain(plan)));
  };
  if (const Checked<> checked = check(); !checked) call->refuse(checked.error());
}

void Intake::accept(const std::shared_ptr<Call>& call, Checked<Job> job,
                    const std::function<Checked<>(Plan)>& accept_plan) {
  Json facts = job ? Json{{"policy", is_plain_name(job->policy) ? Json(job->policy) : Json()},
                          {"code_sha256", job->is_session() ? Json() : Json(job->code_sha256)}}
                   : Json::object();
  if (job && !job->signed_by.empty()) facts["keys"] = job->signed_by;
  if (job && !job->labels.empty()) facts["labels"] = job->labels;
  auto plan = grant(std::move(job), call->caller());
  const Checked<> accepted = plan ? accept_plan(std::move(*plan)) : std::unexpected(plan.error());
  if (accepted) return;
  audit_refusal(call->caller(), std::move(facts), accepted.error());
  call->refuse(accepted.error());
}

Checked<> Intake::check_room_for_session(const Caller& caller, const Plan& plan) const {
  const std::size_t max_sessions = plan.policy->rules.max_sessions;
  const auto is_alike = [&](const auto& other) {
    return other->caller().id() == caller.id() && other->plan().job.policy == plan.job.policy;
  };
  if (std::cmp_less(std::ranges::count_if(jobs_.sessions(), is_alike), max_sessions)) return {};
  return refuse(Cause::per_caller, "policy " + in_quotes(plan.job.policy) + " lets one caller have " +
                                       std::to_string(max_sessions) +
                                       " sessions, and that many are open; close one");
}

void Intake::audit_refusal(const Caller& caller, Json facts, const Refusal& refusal) const {
  const TaskContext& context = jobs_.context();
  const std::string policy = Field(facts, "")["policy"].text().value_or("");
  context.metrics.count_refused(catalog_.policies.contains(policy) ? policy : "", refusal.reason());
  // Neither the message nor the whole pointer, which may quote the job.
  facts["reason"] = name_of(refusal.reason());
  facts["cause"] = name_of(refusal.cause);
  const std::vector<std::string> steps = split(refusal.field, '/');
  if (!steps.empty() && is_plain_name(steps.front())) facts["field"] = "/" + steps.front();
  if (!refusal.job.empty()) facts["replay_of"] = refusal.job;
  // Labels come last, where a search for a fact stops. Anyone can be refused, so long ones must not fill the
  // log.
  const Json labels = facts.value("labels", Json());
  if (facts.erase("labels") > 0 && to_text(labels).size() <= 1024) facts["labels"] = labels;
  std::ignore = context.audit.try_record(
      {.type = "job.refused", .caller = caller.to_json(), .facts = std::move(facts)});
}

}  // namespace sandboxd
