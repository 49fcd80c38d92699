#pragma once

#include <map>

#include "base/codec/text.h"
#include "contract/environment.h"

// The folder of snapshots. All of these block.
//   ID.disk       its files, which a mounter has written
//   ID.json       its record; without one, a disk is left over
//   ID.hidden     the record of one that has been deleted, while others stand on it
//   ID.live.disk  the disk of a running cell with save_as
//   ID.promise    the record and name that this gets after a crash
//   HASH.name     one name of one owner's, and the id that it leads to
// A live disk that fails its check after a crash is ID.unchecked.disk until it gets its record.
namespace sandboxd {

struct SnapshotRecord {
  std::shared_ptr<Snapshot> snapshot;
  Caller owner;
  std::string job;  // or the session, whose files it has
  Moment created;
  std::uint64_t bytes = 0;
  std::chrono::duration<double> retention{};
  bool is_hidden = false;
  std::size_t settings_bytes = 0;

  [[nodiscard]] Json to_json() const;
};

using SnapshotName = std::pair<CallerId, std::string>;

struct SnapshotFiles {
  std::map<std::string, SnapshotRecord> records;  // by id
  std::map<SnapshotName, std::string> ids;
  std::map<std::string, std::string> recovered;  // the name of each id that load() has made of a promise
  std::vector<std::shared_ptr<const Snapshot>>
      put_off;  // until the next start, for which they keep their bases

  // Removes what a crash has left half made. What it cannot read stays, and is logged.
  static SnapshotFiles load(int folder);
};

// It does not wait for the disk.
Result<> write_snapshot_promise(int folder, const SnapshotRecord& record, const std::string& name);
Result<> sync_snapshot_promise(int folder, const std::string& id);
Result<> remove_snapshot_promise(int folder, const std::string& id);
// `name` may be empty.
Result<> write_snapshot(int folder, const SnapshotRecord& record, const std::string& name);
Result<> hide_snapshot(int folder, const std::string& id);
Result<> remove_snapshot(int folder, const std::string& id);
Result<> write_snapshot_name(int folder, const SnapshotName& name, const std::string& id);
// Unless it has moved to another snapshot.
Result<> forget_snapshot_name(int folder, const SnapshotName& name, const std::string& id);

}  // namespace sandboxd
