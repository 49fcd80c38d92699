#include "supervisor/session/run_step.h"

namespace sandboxd {

void CallResult::wait_for(const std::shared_ptr<CallResult>& result, const std::shared_ptr<Call>& call) {
  if (result->text) return call->answer_text(*result->text);
  wait_among({result, &result->waiters}, call);
}

RunStep::RunStep(StepContext& context, const std::shared_ptr<Call>& call, Lane lane, std::uint64_t number,
                 Plan plan, bool streams)
    : Step(context, call, lane), number_(number), plan_(std::move(plan)), streams_(streams) {
  result_->waiters.push_back(call);
}

Run::Events RunStep::streaming_events() {
  if (!streams_) return {};
  return {.started =
              [this](bool) {
                call_->notify("job.started", {{"id", context_.id}});
              },
          .output =
              [this](Stream stream, std::string_view bytes) {
                notify_output(*call_, context_.id, name_of(stream), bytes);
              }};
}

void RunStep::begin(const char* type, const Json& facts, ProcessOrder order, Run::Events events) {
  Json heading{{"step", number_}, {"code_sha256", plan_.job.code_sha256}};
  if (lane() != Lane::process) heading["wall_s"] = json_number(plan_.limits.of(Limit::wall_s));
  heading.update(facts);
  if (const auto recorded = audited(context_.audit.try_record(event(type, std::move(heading)))); !recorded) {
    return conclude({.ending = Ending::refused(Status::sandbox_error, recorded.error(), "")});
  }
  mark_begun();
  queue_time_ = Clock::now() - arrived_at_;
  // The session may have been restored since the call came.
  plan_.policy = context_.plan.policy;
  plan_.environment = context_.plan.environment;
  plan_.classification = context_.plan.classification;
  order.plan = &plan_;
  events.ended = [this](Outcome outcome) { conclude(std::move(outcome)); };
  run_ = std::make_unique<Run>(context_.loop, call_->caller().worker_key(), context_.cell(), order,
                               std::move(events), lane() == Lane::process);
}

void RunStep::cancel(Ending ending) {
  if (is_done()) return;
  run_ ? run_->stop(std::move(ending)) : conclude({.ending = std::move(ending)});
}

void RunStep::on_session_end(Ending ending) {
  is_session_over_ = true;
  cancel(std::move(ending));
}

void RunStep::conclude(Outcome outcome) {
  run_.reset();
  outcome.started_fresh = plan_.starts_fresh() || context_.plan.starts_fresh();
  outcome.is_session_over = is_session_over_;
  outcome.usage.queue = queue_time_;
  complete(outcome);
  if (has_begun()) {
    if (lane() != Lane::process) outcome.background_output = context_.cell().take_background_output();
    Json facts{{"step", number_}};
    facts.update(audit_facts(outcome));
    facts.erase("artifacts");
    context_.audit.record(event("session.result", std::move(facts)));
  }
  mark_done();

  const bool is_heavy = outcome.is_heavy();
  auto deliver = [&audit = context_.audit, result = result_, counted = context_.count_answer(),
                  refusal = outcome.ending.refusal](std::string text) mutable {
    if (const auto caught_up = audited(audit.catch_up()); !caught_up) refusal = caught_up.error();
    for (const auto& waiter : std::exchange(result->waiters, {})) {
      refusal ? waiter->refuse(*refusal) : waiter->answer_text(text);
    }
    result->text = std::move(text);
  };
  context_.loop.offload_if(
      is_heavy, call_->caller().worker_key(),
      [id = context_.id, plan = std::move(plan_), outcome = std::move(outcome)] {
        return result_text(id, plan, outcome);
      },
      std::move(deliver));
}

}  // namespace sandboxd
