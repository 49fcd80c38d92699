#pragma once

#include "supervisor/run/work.h"

namespace sandboxd {

// Turns the files of one writable cell into snapshots, one at a time.
class Saver {
 public:
  // Gets the snapshot's id, and may destroy the saver.
  using Done = std::function<void(Checked<std::string>)>;

  // The plan and the cell must outlive it.
  Saver(const Storage& storage, const Plan& plan, Cell& cell) : storage_(storage), plan_(plan), cell_(cell) {}

  // From here on, a crash of the daemon keeps the files under the plan's save_as too.
  void promise();
  // While the cell runs. If this refuses, `done` is not called.
  Checked<> snapshot(const SnapshotCall& call, Done done);
  // The cell's last act, under the plan's save_as.
  void save(Done done);

 private:
  SaveOrder order_for(const Snapshots::Draft& draft);
  SaveOrder::Done keep(Snapshots::Draft draft, Done done);

  Storage storage_;
  const Plan& plan_;
  Cell& cell_;
  std::optional<Snapshots::Draft> promised_;
  Reservation promise_, room_to_copy_, room_to_merge_;
};

}  // namespace sandboxd
