#pragma once

#include <memory>

#include "supervisor/jobs/job_task.h"
#include "supervisor/jobs/packages.h"
#include "supervisor/store/switches.h"

namespace sandboxd {

// Turns what a caller asks for into a task, or refuses it. Each call is answered, now or when its task ends.
class Intake {
 public:
  Intake(Jobs& jobs, const Catalog& catalog, const Switches& switches, ReplayGuard& replay_guard,
         Store& store, Packages& packages, Approvals& approvals)
      : jobs_(jobs),
        catalog_(catalog),
        switches_(switches),
        replay_guard_(replay_guard),
        store_(store),
        packages_(packages),
        approvals_(approvals) {}

  void run_job(const std::shared_ptr<Call>& call, Checked<Job> job, Delivery delivery);
  // `request` is the call's params, as JSON.
  void submit_job(const std::shared_ptr<Call>& call, Checked<Job> job, std::string request);
  // Takes up the submitted jobs that an earlier daemon left. It blocks, so it comes before any call.
  void resume_unfinished();
  void open_session(const std::shared_ptr<Call>& call, Checked<Job> job);
  // A new session that is like this one, but starts from the snapshot.
  void fork_session(const std::shared_ptr<Call>& call, Job job, const std::string& snapshot);
  // The plan with which a session goes on from the snapshot.
  Checked<Plan> grant_restore(const Caller& caller, Plan session, const std::string& snapshot) const;
  // For job.check. With `explains`, the job's code is read in a cell.
  void check_job(const std::shared_ptr<Call>& call, Checked<Job> job, bool explains);

 private:
  [[nodiscard]] SnapshotFinder snapshots_of(const Caller& caller) const;
  Checked<Plan> resolve_for(const Caller& caller, Job job) const;
  Checked<Plan> grant(Checked<Job> job, const Caller& caller) const;
  Checked<> resume(const Unfinished& left);
  void accept(const std::shared_ptr<Call>& call, Checked<Job> job,
              const std::function<Checked<>(Plan)>& accept_plan);
  Checked<> check_room_for_session(const Caller& caller, const Plan& plan) const;
  void audit_refusal(const Caller& caller, Json facts, const Refusal& refusal) const;

  Jobs& jobs_;
  const Catalog& catalog_;
  const Switches& switches_;
  ReplayGuard& replay_guard_;
  Store& store_;
  Packages& packages_;
  Approvals& approvals_;
};

}  // namespace sandboxd
