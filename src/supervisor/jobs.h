#pragma once

#include <map>
#include <memory>

#include "supervisor/approvals.h"

namespace sandboxd {

// Every accepted job and session, from its audit event to the delivery or storing of its result:
//
//   accepted -> [approval] -> [packages] -> queued -> Execution -> [approval of its outputs] -> finished
class Jobs {
 public:
  enum class Delivery : std::uint8_t { answer, stream, store };

  explicit Jobs(Services services) : services_(services), approvals_(services) {}

  // Answers the call, or refuses it, now or when the job has ended.
  void accept(const std::shared_ptr<Call>& call, Checked<Job> job, Delivery delivery);
  // All that accept() checks before it looks for room.
  Checked<Plan> grant(Checked<Job> job, const Caller& caller) const;
  // Answers with `contract`, and advice from reading the plan's code in a cell.
  Checked<> advise(const std::shared_ptr<Call>& call, const Plan& plan, Json contract);

  // These give false if there is no such unfinished job that the caller may see.
  bool wait(const std::shared_ptr<Call>& call, const std::string& id);
  bool cancel(const std::shared_ptr<Call>& call, const std::string& id);
  bool discard(const Caller& caller, const std::string& id);
  // For job.write.
  Checked<> write(const Caller& caller, const std::string& id, UploadPiece piece);
  // Entries of job.list, by id.
  [[nodiscard]] std::map<std::string, Json> list(const Caller& caller, const std::string& after,
                                                 std::size_t most) const;

  [[nodiscard]] const std::map<std::string, std::shared_ptr<JobEntry>>& sessions() const { return sessions_; }
  Approvals& approvals() { return approvals_; }

  // Gives their ids. `why` completes "The job was cancelled ...".
  std::vector<std::string> stop_each(const std::function<bool(const JobEntry&)>& is_chosen,
                                     const std::string& why);
  // Accepts no more, and cancels those that wait and idle sessions, or all.
  void close(bool cancels_running);
  [[nodiscard]] bool is_idle() const { return jobs_.empty(); }
  // Whether there are only idle sessions.
  [[nodiscard]] bool is_quiet() const;

 private:
  using Entry = JobEntry;
  using MaybeRefusal = std::optional<Refusal>;

  Checked<> admit(const std::shared_ptr<Entry>& entry);
  void audit_refused(const Caller& caller, Json facts, const Refusal& refusal) const;
  [[nodiscard]] std::shared_ptr<Entry> find(const Caller& caller, const std::string& id) const;
  [[nodiscard]] std::uint64_t store_room(uid_t caller) const;
  Checked<> check_room_for_session(const Demand& demand, const Policy& rules) const;
  void stop_with(const std::shared_ptr<Call>& call, const std::shared_ptr<Entry>& entry);
  void enqueue(Entry& entry);
  void run(Entry& entry, Grant grant);
  void announce_session(Entry& entry) const;
  void stop(const std::shared_ptr<Entry>& entry, const std::string& why);
  void end_unstarted(const std::shared_ptr<Entry>& entry, Status status, const std::string& cause,
                     const MaybeRefusal& refusal);

  // job_controls.cpp
  void watch_deadline(const std::shared_ptr<Entry>& entry);
  void await_approval(const std::shared_ptr<Entry>& entry);
  void hold_outputs(const std::shared_ptr<Entry>& entry, Outcome outcome);
  void release_outputs(const std::shared_ptr<Entry>& entry);
  void withhold_outputs(const std::shared_ptr<Entry>& entry, const std::string& why,
                        const MaybeRefusal& refusal);

  // job_packages.cpp
  void await_packages(const std::shared_ptr<Entry>& entry);
  Checked<> start_installer(const Entry& first, const std::string& key);

  // job_ending.cpp
  void finish(const std::shared_ptr<Entry>& entry, Outcome outcome, const MaybeRefusal& refusal);
  [[nodiscard]] StoredJob record_of(const Entry& entry, const Outcome& outcome) const;
  void give_up_cell(Entry& entry, bool wants_refill) const;
  void forget(Entry& entry, bool wants_refill);
  void answer(Entry& entry, std::string result, const MaybeRefusal& refusal);

  Services services_;
  Approvals approvals_;
  std::map<std::string, std::shared_ptr<Entry>> jobs_, sessions_;  // the second are among the first
  bool is_closed_ = false;
};

// Tells the store once the job's own caller has been sent this part of a regulated job.
void note_when_delivered(Store& store, const std::shared_ptr<Call>& call, const std::string& id,
                         const std::string& part);

}  // namespace sandboxd
