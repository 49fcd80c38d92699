#pragma once

#include <deque>

#include "audit/writing/audit_log.h"
#include "base/sys/reservation.h"
#include "contract/plan.h"
#include "supervisor/store/snapshot_files.h"

namespace sandboxd {

// The snapshots of all callers, and their names. One that a plan holds, or that another stands on, keeps its
// files whatever happens to its names.
class Snapshots {
 public:
  using Done = std::function<void(Checked<>)>;
  // One that is yet to be saved.
  struct Draft {
    SnapshotRecord record;
    std::string name;  // may be empty
    std::shared_ptr<const ActivePolicy> policy;

    [[nodiscard]] const std::string& id() const { return record.snapshot->id; }
  };

  // Takes up what an earlier daemon left.
  Snapshots(EventLoop& loop, AuditLog& audit, Fd folder);

  [[nodiscard]] int folder() const { return folder_.get(); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  // By id, or by one of the caller's names. Only with `sees_all` may an id be another caller's.
  Checked<const SnapshotRecord*> find(const CallerId& caller, const std::string& wanted,
                                      bool sees_all = false) const;
  // The same for a job, which counts as a use.
  Checked<std::shared_ptr<const Snapshot>> use(const CallerId& caller, const std::string& wanted);
  // As snapshot.list gives them.
  [[nodiscard]] Json list(const std::function<bool(const SnapshotRecord&)>& is_chosen) const;

  // The id of the newest that the caller has of this job or session, or nothing.
  [[nodiscard]] std::string latest_of(const CallerId& caller, const std::string& job) const;

  // The policy must have snapshots.
  Checked<> check_room(const CallerId& caller, const ActivePolicy& policy,
                       const SnapshotRecord& more = {}) const;
  // Describes a snapshot of the plan's cell, before it is taken.
  static Draft draft(const Caller& owner, const std::string& job, const Plan& plan, std::string name);
  // The size of the layers that it must take in. Nothing unless it stands on too many.
  [[nodiscard]] std::optional<std::uint64_t> bytes_to_merge(const Draft& draft) const;
  // While this is held, the next daemon makes the snapshot of the disk that a crash has left.
  Reservation promise(const Draft& draft);

  // These reach the disk in the order in which they were asked for. `done` follows when they have.
  // A cell has been saved under the draft's id. Its files go if they cannot be kept.
  void add(Draft draft, bool is_merged, Done done);
  void set_name(const SnapshotName& name, const std::string& id, Done done);
  void remove_name(const SnapshotName& name, Done done);
  void remove(const std::string& id, Done done);
  [[nodiscard]] std::vector<std::string> names_of(const std::string& id) const;

 private:
  struct Change {
    std::function<Result<>()> write;  // on a worker thread
    std::function<void(Result<>)> then;
  };

  void record_creation(const SnapshotRecord& record, const std::string& name, bool is_recovered);
  void enqueue(Change change);
  void write_next();
  void tidy();

  EventLoop& loop_;
  AuditLog& audit_;
  Fd folder_;
  SnapshotFiles files_;
  std::map<std::string, Clock::time_point> last_use_;
  std::uint64_t bytes_ = 0;
  std::deque<Change> changes_;
  Timer tidy_timer_;
};

}  // namespace sandboxd
