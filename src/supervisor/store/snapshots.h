#pragma once

#include <deque>

#include "base/loop/event_loop.h"
#include "contract/plan.h"
#include "supervisor/store/snapshot_files.h"

namespace sandboxd {

// The snapshots of all callers, and their names. One that a plan holds, or that another stands on, keeps its
// files whatever happens to its names.
class Snapshots {
 public:
  using Done = std::function<void(Checked<>)>;

  // Takes up what an earlier daemon left.
  Snapshots(EventLoop& loop, Fd folder);

  [[nodiscard]] int folder() const { return folder_.get(); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  // By id, or by one of the caller's names. Only with `sees_all` may an id be another caller's.
  Checked<const SnapshotRecord*> find(uid_t caller, const std::string& wanted, bool sees_all = false) const;
  // The same for a job, which counts as a use.
  Checked<std::shared_ptr<const Snapshot>> use(uid_t caller, const std::string& wanted);
  // As snapshot.list gives them.
  [[nodiscard]] Json list(const std::function<bool(const SnapshotRecord&)>& is_chosen) const;

  Checked<> check_room(uid_t caller, const Plan& plan, const SnapshotRecord& more = {}) const;
  // It sorts after that of the snapshot that the plan starts from.
  static std::string new_id(const Plan& plan);

  // These reach the disk in the order in which they were asked for. `done` follows when they have.
  // The plan's cell has been saved under this id. Its files go if they cannot be kept.
  void add(const Caller& owner, const Plan& plan, const std::string& id, Done done);
  void set_name(const SnapshotName& name, const std::string& id, Done done);
  void remove_name(const SnapshotName& name, Done done);
  void remove(const std::string& id, Done done);
  [[nodiscard]] std::vector<std::string> names_of(const std::string& id) const;

 private:
  struct Change {
    std::function<Result<>()> write;  // on a worker thread
    std::function<void(Result<>)> then;
  };

  void enqueue(Change change);
  void write_next();
  void tidy();

  EventLoop& loop_;
  Fd folder_;
  SnapshotFiles files_;
  std::map<std::string, Clock::time_point> last_use_;
  std::uint64_t bytes_ = 0;
  std::deque<Change> changes_;
  Timer tidy_timer_;
};

}  // namespace sandboxd
