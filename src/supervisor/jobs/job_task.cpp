#include "supervisor/jobs/job_task.h"

#include "supervisor/run/run.h"

namespace sandboxd {

JobTask::JobTask(const TaskContext& context, Store& store, Packages& packages, Approvals& approvals,
                 std::shared_ptr<Call> call, Plan plan, Delivery delivery)
    : CallerTask(context, store, packages, call->caller(), std::move(plan)),
      approvals_(approvals),
      delivery_(delivery),
      call_(std::move(call)) {}

JobTask::JobTask(const TaskContext& context, Store& store, Packages& packages, Approvals& approvals,
                 Caller caller, Plan plan)
    : CallerTask(context, store, packages, std::move(caller), std::move(plan)), approvals_(approvals) {}

Checked<> JobTask::check_room() const {
  if (!plan_.to_approve.empty() || plan_.holds_outputs) TRY(approvals_.check_room(demand_));
  return CallerTask::check_room();
}

void JobTask::proceed() {
  if (call_) {
    waiters_.push_back(call_);
    depend_on(call_);
  }
  watch_deadline();
  plan_.to_approve.empty() ? await_packages() : await_approval();
}

Work::Events JobTask::work_events() {
  Work::Events events = CallerTask::work_events();
  if (delivery_ != Delivery::stream) return events;
  events.started = [this, started = std::move(events.started)](bool is_fresh) {
    started(is_fresh);
    call_->notify("job.started", {{"id", id_}});
  };
  if (plan_.holds_outputs) return events;
  events.output = [this](Stream stream, std::string_view bytes) {
    notify_output(*call_, id_, name_of(stream), bytes);
  };
  return events;
}

void JobTask::stop(Ending ending) {
  if (state() == State::outputs_held) return withhold_outputs(std::move(ending));
  if (ending.status == Status::cancelled && !cancelled_for_) cancelled_for_ = ending.cause;
  CallerTask::stop(std::move(ending));
}

void JobTask::drain() {
  if (!cancelled_for_) cancelled_for_ = Cause::daemon_shutdown;
  CallerTask::drain();
}

void JobTask::on_work_ended(Outcome outcome) {
  const bool says_something = outcome.written_bytes() > 0 || outcome.ending.status != Status::ok ||
                              !outcome.limits_hit.empty() || !outcome.denials.empty();
  if (plan_.holds_outputs && outcome.has_started && says_something) return hold_outputs(std::move(outcome));
  finish(std::move(outcome));
}

Checked<> JobTask::ask_for_approval(Approvals::Then then) {
  const auto tell_caller = [this](const Json& asks) {
    if (delivery_ == Delivery::stream) call_->notify("job.waiting", {{"id", id_}, {"asks", asks}});
  };
  wait_with(TRY(approvals_.ask({shared_from_this(), held_outcome_, folder(), tell_caller, std::move(then)})));
  return {};
}

void JobTask::await_approval() {
  enter(State::awaiting_approval);
  const auto asked = ask_for_approval([this](Approvals::Decision decision) {
    if (decision.denial) return stop(std::move(*decision.denial));
    restart_queue_time();
    await_packages();
  });
  if (!asked) {
    stop(Ending::refused(Status::cancelled, asked.error(), "because too much of its caller's is waiting"));
  }
}

// All that the job wrote is held, since it could print what it may not leave in a file. Its cell is not.
void JobTask::hold_outputs(Outcome outcome) {
  enter(State::outputs_held);
  held_outcome_ = std::make_shared<Outcome>(std::move(outcome));
  work_.reset();
  refill_pool();
  if (cancelled_for_) {
    return withhold_outputs(Ending::cancelled(*cancelled_for_, "before its outputs were approved"));
  }
  const auto asked = ask_for_approval([this](Approvals::Decision decision) {
    decision.denial ? withhold_outputs(std::move(*decision.denial))
                    : release_outputs(decision.shown_stream_bytes);
  });
  if (!asked) {
    withhold_outputs(Ending::refused(Status::cancelled, asked.error(),
                                     "because its outputs are too large to wait for approval"));
  }
}

void JobTask::release_outputs(std::size_t shown_stream_bytes) {
  Outcome outcome = std::move(*std::exchange(held_outcome_, nullptr));
  for (const Stream stream : kStreams) {
    for_each_piece(delivery_ == Delivery::stream ? outcome.buffer_of(stream).text(shown_stream_bytes) : "",
                   [&](std::string_view piece) { notify_output(*call_, id_, name_of(stream), piece); });
  }
  finish(std::move(outcome));
}

void JobTask::withhold_outputs(Ending ending) {
  const auto self = shared_from_this();
  enter(State::finishing);
  const auto held = std::exchange(held_outcome_, nullptr);
  context_.loop.offload(
      caller_.worker_key(), [folder = folder()] { folder.remove_outputs(); },
      [this, self, held, ending = std::move(ending)] {
        finish({.ending = ending,
                .has_started = true,
                .started_fresh = held->started_fresh,
                .usage = held->usage});
      });
}

}  // namespace sandboxd
