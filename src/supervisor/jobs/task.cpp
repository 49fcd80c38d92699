#include "supervisor/jobs/task.h"

#include <ranges>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "supervisor/grading/grader.h"
#include "supervisor/run/cell_lease.h"

namespace sandboxd {
namespace {

// Ids of one kind sort by the time that they were made.
std::string new_id(const Job& job, Moment now) {
  std::array<char, 16> digits{};
  std::ignore = std::snprintf(digits.data(), digits.size(), "%014lx",
                              now.time_since_epoch() / std::chrono::microseconds(1));
  return (job.is_session() ? "session_" : "job_") + std::string(digits.data()) + random_hex(9);
}

Demand demand_of(const Plan& plan, const Caller& caller) {
  const Policy& rules = plan.policy->rules;
  return {.caller = caller.id(),
          .policy = plan.job.policy,
          .millicpus = plan.limits.millicpus(),
          .memory_mib = plan.memory_mib(),
          .queued_bytes = plan.job.size_bytes(),
          .max_running = rules.max_running,
          .max_queued = rules.max_queued,
          .kind = plan.job.is_session() ? Demand::Kind::session : Demand::Kind::job,
          .limits_running_calls = rules.limits_running_calls,
          .volumes = plan.volume_ids,
          .gpus = GpuDemand::of(plan)};
}

}  // namespace

Task::Task(const TaskContext& context, Caller caller, Plan plan)
    : context_(context),
      caller_(std::move(caller)),
      plan_(std::move(plan)),
      demand_(demand_of(plan_, caller_)),
      id_(new_id(plan_.job, accepted_at_)) {}

const char* Task::waiting_for() const {
  if (state_ == State::awaiting_approval) return "approval";
  if (state_ == State::awaiting_packages) return "packages";
  return state_ == State::queued ? context_.admission.waiting_for(demand_) : nullptr;
}

Checked<> Task::check_room() const {
  if (plan_.environment || !plan_.volume_ids.empty()) TRY(context_.disks.check_room());
  if (!plan_.job.save_as.empty()) TRY(context_.snapshots.check_room(caller_.id(), *plan_.policy));
  return context_.admission.check_room(demand_);
}

AuditEvent Task::accepted_event() const {
  const Job& job = plan_.job;
  Json limits = Json::object();
  for (const Limit limit : kAllLimits) {
    if (job.limits[limit]) limits[name_of(limit)] = json_number(job.limits.of(limit));
  }
  const auto names = std::views::keys(job.variables);
  Json asked{{"kind", kind()},
             {"limits", limits},
             {"datasets", job.datasets},
             {"env", std::vector<std::string>(names.begin(), names.end())},
             {"files", job.files.size()},
             {"stdin_bytes", job.uploads_input ? Json() : Json(job.input.size())}};
  if (!job.packages.empty()) asked["packages"] = texts_of(job.packages);
  if (!plan_.signer.empty()) asked["nonce"] = job.nonce;
  return {"job.accepted",
          id_,
          caller_.to_json(),
          {{"labels", job.labels}, {"asked", asked}, {"contract", plan_.contract(plan_.starts_fresh())}}};
}

void Task::begin(std::function<void()> forget) {
  forget_ = std::move(forget);
  pool_ = context_.pools.of(plan_.policy);
  ticket_ = context_.admission.new_ticket();
  proceed();
}

void Task::enter(State state) {
  state_ = state;
  place_.reset();
}

void Task::enqueue() {
  enter(State::queued);
  wait_with(Reservation([this] { context_.admission.withdraw(ticket_, demand_); }));
  context_.admission.enqueue(ticket_, demand_, [this](Grant grant) {
    const auto self = shared_from_this();
    enter(State::starting);
    queue_time_ = Clock::now() - queued_at_;
    plan_.gpus = grant.gpus;
    if (const Checked<> opened = open_volumes(grant); !opened) {
      return finish(
          {.ending = Ending::refused(Status::sandbox_error, opened.error(), opened.error().message)});
    }
    start_work(std::move(grant));
  });
}

Checked<> Task::open_volumes(Grant& grant) {
  if (plan_.volume_ids.empty()) return {};
  grant.devices = Reservation([&volumes = context_.volumes, ids = plan_.volume_ids,
                               held = std::move(grant.devices)] { volumes.note_at_rest(ids); });
  return context_.volumes.open(caller_, id_, plan_);
}

void Task::start_work(Grant grant) {
  if (plan_.job.grading) {
    work_ = std::make_unique<Grader>(context_.loop, work_order(), std::move(grant), work_events());
  } else {
    work_ = std::make_unique<CellLease>(context_.loop, work_order(), std::move(grant), work_events());
  }
}

Work::Order Task::work_order() {
  return {
      caller_.id(), &plan_, pool_, {}, {context_.disks, context_.snapshots, context_.volumes, caller_, id_}};
}

Work::Events Task::work_events() {
  const auto on_started = [this](bool is_fresh) {
    enter(State::running);
    Json facts{{"start", is_fresh ? "fresh" : "warm"}};
    if (plan_.layer) facts["packages"] = plan_.layer->packages;
    if (!plan_.volume_ids.empty()) facts["classification"] = name_of(plan_.classification);
    if (!plan_.gpus.empty()) facts["gpus"] = plan_.contract(is_fresh)["gpus"];
    record("job.started", std::move(facts));
  };
  return {.started = on_started,
          .audit = [this](const char* type, Json facts) { record(type, std::move(facts)); },
          .ended = [this](Outcome outcome) { end_work(std::move(outcome)); }};
}

void Task::end_work(Outcome outcome) {
  const auto self = shared_from_this();
  outcome.usage.queue = queue_time_;
  outcome.usage.gpu = (Clock::now() - queued_at_ - queue_time_) * static_cast<int>(plan_.gpus.size());
  on_work_ended(std::move(outcome));
}

void Task::record(const char* type, Json facts) const {
  context_.audit.record({type, id_, caller_.to_json(), std::move(facts)});
}

void Task::stop(Ending ending) {
  if (state_ == State::starting || state_ == State::running) return work_->stop(std::move(ending));
  if (state_ > State::queued) return;
  queue_time_ = Clock::now() - queued_at_;
  finish({.ending = std::move(ending), .started_fresh = plan_.starts_fresh()});
}

void Task::drain() {
  if (state_ != State::starting && state_ != State::running) stop(Ending::daemon_shutdown());
}

void Task::finish(Outcome outcome) {
  const auto self = shared_from_this();
  enter(State::finishing);
  outcome.usage.queue = queue_time_;
  context_.metrics.count_finished(caller_, plan_, outcome);
  record("job.finished", audit_facts(outcome));
  deliver(std::move(outcome));
}

void Task::forget() {
  work_.reset();
  std::exchange(forget_, nullptr)();
}

}  // namespace sandboxd
