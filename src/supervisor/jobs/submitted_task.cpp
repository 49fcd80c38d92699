#include "supervisor/jobs/submitted_task.h"

#include "base/loop/log.h"

namespace sandboxd {

SubmittedTask::SubmittedTask(const TaskContext& context, Store& store, Packages& packages,
                             Approvals& approvals, std::shared_ptr<Call> call, Plan plan, Request request)
    : JobTask(context, store, packages, approvals, call->caller(), std::move(plan)),
      submitter_(std::move(call)),
      request_(std::move(request)) {}

SubmittedTask::SubmittedTask(const TaskContext& context, Store& store, Packages& packages,
                             Approvals& approvals, const Unfinished& left, Plan plan,
                             std::uint64_t request_bytes)
    : JobTask(context, store, packages, approvals, left.submission.caller, std::move(plan)),
      on_disk_(store.count_request(caller_.id(), request_bytes)) {
  id_ = left.id;
  accepted_at_ = left.submission.accepted;
}

Checked<> SubmittedTask::check_room() const {
  if (plan_.job.uploads_input || plan_.job.uploads_files()) {
    return refuse(Cause::invalid_field,
                  "a job with an upload needs its caller to stay; use job.run, or sbx run without --detach");
  }
  TRY(store_.check_in_place());
  if (!store_.has_room_for_request(caller_.id())) return refuse(Cause::store_full, kStoreIsFull);
  return JobTask::check_room();
}

void SubmittedTask::proceed() {
  JobTask::proceed();
  advance();
}

void SubmittedTask::start_work(Grant grant) {
  if (store_.room_of(caller_.id()) == 0) {
    return finish({.ending = Ending::fault(Cause::store_full, kStoreIsFull)});
  }
  grant_ = std::move(grant);
  advance();
}

void SubmittedTask::deliver(Outcome outcome) {
  grant_.reset();
  outcome_ = std::move(outcome);
  advance();
}

void SubmittedTask::stop(Ending ending) {
  if (ending.cause == Cause::daemon_shutdown && state() <= State::queued && on_disk_) return park();
  if (grant_) return finish({.ending = std::move(ending), .started_fresh = plan_.starts_fresh()});
  JobTask::stop(std::move(ending));
}

// It stays listed until the daemon exits, so that it can still be cancelled.
void SubmittedTask::park() {
  enter(State::accepted);
  refuse_waiters({Cause::daemon_shutdown,
                  "the daemon is shutting down; the job is kept, so wait for it again after the restart"});
}

// The folder has one writer at a time, and nothing goes on until what must be on the disk is.
void SubmittedTask::advance() {
  if (is_writing_) return;
  if (submitter_) return save();
  if (outcome_) {
    Outcome outcome = std::move(*outcome_);
    outcome_.reset();
    on_disk_.reset();
    return JobTask::deliver(std::move(outcome));
  }
  if (!grant_) return;
  if (on_disk_) return remove_request();
  Grant grant = std::move(*grant_);
  grant_.reset();
  JobTask::start_work(std::move(grant));
}

void SubmittedTask::save() {
  Submission submission{caller_,  accepted_at_,     plan_.policy->rules.retention,
                        key_id(), plan_.job.labels, plan_.contract(plan_.starts_fresh())};
  // No later daemon could read what is under the passing key.
  const bool keeps_request = state() <= State::queued && submission.key_id != kPassingKey;
  if (keeps_request) on_disk_ = store_.count_request(caller_.id(), request_.text.size());
  is_writing_ = true;
  context_.loop.offload(
      caller_.worker_key(),
      [folder = folder(), submission = std::move(submission), text = std::move(request_.text),
       keeps_request] {
        return during("store the job",
                      folder.submit(submission, keeps_request ? std::string_view(text) : ""));
      },
      [this, self = shared_from_this()](const Result<>& saved) {
        request_.memory.reset();
        const std::shared_ptr<Call> submitter = std::exchange(submitter_, nullptr);
        if (saved) {
          submitter->answer({{"id", id_}});
        } else {
          const std::string why = store_.problem().value_or(saved.error().message);
          submitter->refuse({Cause::storage_failed, why});
          discard(Ending::fault(Cause::storage_failed, why));
        }
        is_writing_ = false;
        advance();
      });
}

// Not among its caller's work, where it would hold CPUs while it waits behind a flood of submissions.
void SubmittedTask::remove_request() {
  on_disk_.reset();
  is_writing_ = true;
  context_.loop.offload(
      EventLoop::kStoreWork, [folder = folder()] { return folder.remove_request(); },
      [this, self = shared_from_this()](const Result<>& removed) {
        log::if_failed(removed);
        if (!removed) stop(Ending::fault(Cause::storage_failed, removed.error().message));
        is_writing_ = false;
        advance();
      });
}

}  // namespace sandboxd
