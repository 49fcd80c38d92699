#include "supervisor/jobs/session_task.h"

#include "contract/verdict.h"

namespace sandboxd {

SessionTask::SessionTask(const TaskContext& context, Store& store, Packages& packages,
                         std::shared_ptr<Call> opener, Plan plan)
    : CallerTask(context, store, packages, opener->caller(), std::move(plan)), opener_(std::move(opener)) {}

Checked<> SessionTask::check_room() const {
  TRY(context_.admission.check_beside_sessions(demand_));
  return CallerTask::check_room();
}

void SessionTask::proceed() {
  depend_on(opener_);
  CallerTask::proceed();
}

void SessionTask::start_work(Grant grant) {
  Work::Events events = work_events();
  events.started = [this, started = std::move(events.started)](bool is_fresh) {
    started_fresh_ = is_fresh;
    started(is_fresh);
  };
  events.ready = [this] { announce(); };
  installs_.emplace(context_, packages_, *this);
  events.install = [this](const InstallRequest& request) {
    if (installs_ && open_session() != nullptr) installs_->take(request, open_session()->lend_turn());
  };
  work_ = std::make_unique<Session>(context_.loop, context_.audit, context_.admission, id_, work_order(),
                                    demand_, std::move(grant), std::move(events));
}

void SessionTask::announce() {
  plan_.job.files.clear();
  opener_.reset();
  release_caller()->answer({{"id", id_}, {"contract", contract()}});
  refill_pool();
}

Session* SessionTask::open_session() const {
  auto* session = dynamic_cast<Session*>(work_.get());
  return session != nullptr && session->takes_requests() ? session : nullptr;
}

bool SessionTask::is_idle() const { return open_session() != nullptr && !open_session()->is_busy(); }

void SessionTask::drain() {
  is_idle() ? open_session()->close(Ending::daemon_shutdown()) : CallerTask::drain();
}

void SessionTask::close(const std::shared_ptr<Call>& call) {
  const bool is_own = call->caller().id() == caller_.id();
  if (is_own) closer_ = call;
  add_waiter(call);
  open_session()->close(is_own ? Ending{Status::ok}
                               : Ending::cancelled(Cause::cancelled_by_admin, "by an admin"));
}

Checked<> SessionTask::restore(const std::shared_ptr<Call>& call, Plan plan) {
  return open_session()->restore(call, std::move(plan), [this](const Plan& restored) { plan_ = restored; });
}

bool SessionTask::is_handed_over() const {
  const auto closer = closer_.lock();
  return closer && !closer->is_abandoned();
}

void SessionTask::deliver(Outcome outcome) {
  installs_.reset();
  const Ending& ending = outcome.ending;
  if (opener_) opener_->refuse(ending.refusal.value_or(Refusal{ending.cause, verdict(plan_, outcome)}));
  CallerTask::deliver(std::move(outcome));
}

}  // namespace sandboxd
