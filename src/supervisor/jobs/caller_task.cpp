#include "supervisor/jobs/caller_task.h"

#include "base/codec/crypto.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/jobs/packages.h"

namespace sandboxd {
namespace {

// Adds the result and the artifacts to `stored`. Gives those that are not on the disk yet.
std::shared_ptr<const Unsaved> add_contents(StoredJob& stored, const std::string& result,
                                            std::vector<Artifact> artifacts, bool is_regulated) {
  Unsaved unsaved{.result = result};
  ArtifactSizes sizes;
  stored.bytes += result.size();
  if (is_regulated) stored.undelivered.emplace();
  for (Artifact& artifact : artifacts) {
    const std::string name = sha256(artifact.path);
    sizes[name] = artifact.size;
    stored.bytes += artifact.size + (4 * kKiB);
    if (artifact.content) {
      unsaved.artifacts[name] = std::move(*artifact.content);
    } else if (is_regulated) {
      stored.undelivered.insert(name);
    }
  }
  stored.sizes = std::make_shared<ArtifactSizes>(std::move(sizes));
  return std::make_shared<Unsaved>(std::move(unsaved));
}

}  // namespace

Json summary_of(const std::string& id, const Caller& caller, Moment accepted, const Job& job) {
  return {{"id", id},
          {"state", "queued"},
          {"status", nullptr},
          {"policy", job.policy},
          {"caller", caller.to_json()},
          {"accepted", timestamp(accepted)},
          {"labels", job.labels}};
}

StoredJob record_of(Json summary, const CallerId& caller, std::chrono::duration<double> retention,
                    Status status) {
  summary["state"] = "finished";
  summary["status"] = name_of(status);
  const auto expires = std::chrono::system_clock::now() + from_seconds(retention.count());
  return {caller, std::chrono::ceil<std::chrono::milliseconds>(expires), 12 * kKiB, std::move(summary)};
}

void note_when_delivered(Store& store, const std::shared_ptr<Call>& call, const std::string& id,
                         const std::string& part) {
  const auto stored = store.jobs().find(id);
  if (stored == store.jobs().end() || stored->second.undelivered.empty() ||
      stored->second.caller != call->caller().id()) {
    return;
  }
  call->when_drained([&store, call, id, part] {
    if (!call->is_abandoned()) store.note_delivered(id, part);
  });
}

CallerTask::CallerTask(const TaskContext& context, Store& store, Packages& packages, Caller caller, Plan plan)
    : Task(context, std::move(caller), std::move(plan)),
      store_(store),
      packages_(packages),
      store_key_(store.key_for_new(plan_.is_regulated())) {}

Json CallerTask::summary() const {
  Json summary = summary_of(id_, caller_, accepted_at_, plan_.job);
  if (state() > State::queued) summary["state"] = "running";
  if (state() == State::awaiting_approval || state() == State::outputs_held) {
    summary["awaits_approval"] = true;
  }
  if (const char* what = waiting_for()) summary["waiting_for"] = what;
  return summary;
}

void CallerTask::add_waiter(const std::shared_ptr<Call>& call, bool keeps) {
  wait_among({shared_from_this(), keeps ? &keeping_waiters_ : &waiters_}, call);
}

void CallerTask::refuse_waiters(const Refusal& refusal) {
  for (Calls* waiters : {&keeping_waiters_, &waiters_}) {
    for (const std::shared_ptr<Call>& call : std::exchange(*waiters, {})) call->refuse(refusal);
  }
}

void CallerTask::discard(Ending ending) {
  is_discarded_ = true;
  stop(std::move(ending));
}

void CallerTask::depend_on(const std::shared_ptr<Call>& call) {
  present_caller_ = call;
  call->when_abandoned([this, weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self) return;
    is_abandoned_ = true;
    stop(Ending::caller_hung_up());
  });
}

std::shared_ptr<Call> CallerTask::release_caller() {
  if (present_caller_) present_caller_->when_abandoned(nullptr);
  return std::exchange(present_caller_, nullptr);
}

void CallerTask::proceed() {
  watch_deadline();
  await_packages();
}

void CallerTask::watch_deadline() {
  if (!plan_.job.deadline) return;
  const Moment deadline = *plan_.job.deadline;
  // In steps, since the timer's clock is not the calendar's.
  const auto pause = std::min<Moment::duration>(deadline - moment_now(), std::chrono::minutes(1));
  deadline_timer_.emplace(context_.loop).after(pause, [this, deadline] {
    if (state() > State::running) return;
    if (moment_now() < deadline) return watch_deadline();
    Ending late{Status::timeout, Cause::deadline, "reached its deadline, " + timestamp(deadline)};
    if (state() <= State::queued) {
      late.refusal = Refusal{Cause::deadline, "before it could start, the job " + late.detail, "/deadline"};
    }
    stop(std::move(late));
  });
}

void CallerTask::await_packages() {
  if (plan_.job.packages.empty()) return enqueue();
  plan_.layer = packages_.find(plan_);
  if (plan_.layer) return enqueue();

  enter(State::awaiting_packages);
  const auto take = [this, weak = weak_from_this()](Checked<std::shared_ptr<const Layer>> layer) {
    const auto self = weak.lock();
    if (!self || state() != State::awaiting_packages) return;
    if (!layer) return stop(Ending::refused(Status::sandbox_error, layer.error(), layer.error().message));
    plan_.layer = std::move(*layer);
    enqueue();
  };
  // Meanwhile it is not in the queue, whose bounds would hold it.
  auto held = context_.admission.hold_bytes(caller_.id(), demand_.queued_bytes + (64 * kKiB));
  if (!held) return take(std::unexpected(held.error()));
  wait_with(std::move(*held));
  packages_.install(caller_, plan_, take);
}

Work::Events CallerTask::work_events() {
  Work::Events events = Task::work_events();
  events.wants_upload = [this](const std::optional<std::string>& path) {
    present_caller_->notify("job.upload", {{"id", id_}, {"path", path ? Json(*path) : Json()}});
  };
  return events;
}

Work::Order CallerTask::work_order() {
  Work::Order order = Task::work_order();
  order.artifact_place = [this] {
    // An approver reads those of a submitted job from the disk.
    return ArtifactPlace{folder(), store_.room_of(caller_.id()), outlives_caller() && plan_.holds_outputs};
  };
  return order;
}

// A regulated result is on the disk only for as long as it must be.
bool CallerTask::is_kept_by_policy(Status status) const {
  const Policy::Keeping keeping = plan_.policy->rules.keeping;
  const bool is_wanted =
      keeping == Policy::Keeping::all || (keeping == Policy::Keeping::failed && status != Status::ok);
  return is_wanted && !plan_.is_regulated() && store_.has_room_to_spare(caller_.id());
}

void CallerTask::deliver(Outcome outcome) {
  const bool is_kept = is_kept_by_policy(outcome.ending.status);
  const bool has_large_artifacts = !outcome.artifacts.empty() && !outcome.artifacts.front().content;
  std::optional<StoredJob> stored;
  if (is_kept || has_large_artifacts || (outlives_caller() && !is_handed_over())) {
    stored = record_of(summary(), caller_.id(), plan_.policy->rules.retention, outcome.ending.status);
    stored->key_id = key_id();
  }
  const bool is_heavy = stored || outcome.is_heavy();
  std::optional<Refusal> refusal = outcome.ending.refusal;

  struct Written {
    std::string result;
    std::optional<StoredJob> stored;
    std::optional<JobFolder> unsaved;  // where the disk would not take it
  };
  auto write_out = [&id = id_, &plan = plan_, folder = folder(), outcome = std::move(outcome),
                    stored = std::move(stored)]() mutable -> Written {
    std::string result = result_text(id, plan, outcome);
    if (!stored) return {std::move(result)};
    folder.hold(add_contents(*stored, result, std::move(outcome.artifacts), plan.is_regulated()));
    const Result<> committed = during("store the result of " + id, folder.commit(*stored));
    log::if_failed(committed);
    Written written{std::move(result), std::move(stored)};
    if (!committed) written.unsaved = std::move(folder);
    return written;
  };
  auto hand_out = [this, self = shared_from_this(), is_kept, refusal = std::move(refusal)](Written written) {
    if (written.stored && written.unsaved) {
      store_.add_unsaved(id_, std::move(*written.stored), std::move(*written.unsaved));
    } else if (written.stored) {
      store_.add(id_, std::move(*written.stored));
    }
    // Large artifacts are stored only for a caller who is there to read them.
    if (is_discarded_ || (is_abandoned_ && !is_kept)) store_.remove(id_);
    answer_waiters(std::move(written.result), refusal);
    // Only now: the answer does not wait for the cell's end, and results cannot pile up ahead of the workers.
    if (work_ && !refusal) refill_pool();
    forget();
  };
  context_.loop.offload_if(is_heavy, caller_.worker_key(), std::move(write_out), std::move(hand_out));
}

void CallerTask::answer_waiters(std::string result, const std::optional<Refusal>& refusal) {
  const Checked<> caught_up = audited(context_.audit.catch_up());
  Calls all = keeping_waiters_;
  all.insert(all.end(), waiters_.begin(), waiters_.end());
  for (std::size_t index = 0; index < all.size(); ++index) {
    const std::shared_ptr<Call>& call = all[index];
    if (!caught_up) {
      call->refuse(caught_up.error());
    } else if (refusal && !outlives_caller()) {
      call->refuse(*refusal);
    } else {
      call->answer_text(call == all.back() ? std::exchange(result, {}) : result);
      if (index >= keeping_waiters_.size()) note_when_delivered(store_, call, id_, "");
    }
  }
}

}  // namespace sandboxd
