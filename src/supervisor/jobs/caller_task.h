#pragma once

#include <memory>
#include <optional>

#include "supervisor/call/call.h"
#include "supervisor/jobs/task.h"
#include "supervisor/store/store.h"

namespace sandboxd {

class Packages;

// A job or a session: a task that its caller can see, wait for and end. It may have packages and a deadline,
// and its result may go to the store.
class CallerTask : public Task {
 public:
  CallerTask(const TaskContext& context, Store& store, Packages& packages, Caller caller, Plan plan);

  // Its line in job.list.
  [[nodiscard]] Json summary() const;
  // `call` is answered with the result. With `keeps`, that does not count as a regulated job's delivery.
  void add_waiter(const std::shared_ptr<Call>& call, bool keeps = false);
  // Nothing of it will be kept.
  void discard(Ending ending);
  // For job.write.
  Checked<> write(UploadPiece piece) { return work_ ? work_->write(std::move(piece)) : has_no_cell_yet(); }

 protected:
  // Whether its result is stored for a caller who may come later.
  [[nodiscard]] virtual bool outlives_caller() const = 0;
  // Whether a caller who is waiting now takes the result instead.
  [[nodiscard]] virtual bool is_handed_over() const { return false; }

  void proceed() override;
  [[nodiscard]] Work::Order work_order() override;
  [[nodiscard]] Work::Events work_events() override;
  void deliver(Outcome outcome) override;

  // It is asked for the uploads, and its hanging up ends the task.
  void depend_on(const std::shared_ptr<Call>& call);
  // Gives that call, which no longer matters.
  std::shared_ptr<Call> release_caller();
  void watch_deadline();
  void await_packages();
  void refuse_waiters(const Refusal& refusal);
  [[nodiscard]] JobFolder folder() const { return store_.folder_of(id_, store_key_); }
  [[nodiscard]] std::string key_id() const { return store_.id_of(store_key_); }

  Store& store_;
  Packages& packages_;
  Calls waiters_;

 private:
  [[nodiscard]] bool is_kept_by_policy(Status status) const;
  void answer_waiters(std::string result, const std::optional<Refusal>& refusal);

  std::shared_ptr<const StoreKey> store_key_;
  Calls keeping_waiters_;
  std::shared_ptr<Call> present_caller_;
  std::optional<Timer> deadline_timer_;
  bool is_discarded_ = false, is_abandoned_ = false;
};

// The line in job.list of a job that is queued.
Json summary_of(const std::string& id, const Caller& caller, Moment accepted, const Job& job);
// The store's record of a job that ends now, so far without its files.
StoredJob record_of(Json summary, const CallerId& caller, std::chrono::duration<double> retention,
                    Status status);

// Tells the store once the job's own caller has been sent this part of a regulated job.
void note_when_delivered(Store& store, const std::shared_ptr<Call>& call, const std::string& id,
                         const std::string& part);

}  // namespace sandboxd
