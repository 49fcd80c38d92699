#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <set>

#include "codec/json.h"
#include "contract/refusal.h"
#include "loop/event_loop.h"

namespace sandboxd {

inline constexpr const char* kStoreIsFull =
    "this caller's part of the store is full; delete stored jobs, or raise store_mib in the daemon's "
    "configuration";

struct StoredJob {
  uid_t caller = 0;
  std::chrono::sys_time<std::chrono::milliseconds> expires;
  std::uint64_t bytes = 0;
  Json summary;                                 // its entry in job.list
  std::shared_ptr<std::string> unsaved_result;  // where the disk would not take it
};

// One job's folder in the store: its artifacts, each named for the SHA-256 of its path, then result.json,
// then record.json, without which the folder counts as unfinished. These block, so they belong on a worker
// thread.
class JobFolder {
 public:
  struct Piece {
    std::string bytes;
    std::uint64_t size = 0;  // of the whole artifact
  };

  JobFolder(int store, std::string id) : store_(store), id_(std::move(id)) {}

  Result<Fd> create_artifact(const std::string& path) const;
  Result<> commit(const StoredJob& job, std::string_view result) const;
  Result<std::string> read_result() const;
  Checked<Piece> read_artifact(const std::string& path, std::uint64_t offset, std::size_t length) const;
  void remove() const;

 private:
  Result<> make() const;

  int store_;
  std::string id_;
};

// The results and artifacts that outlast their request, until they expire.
class Store {
 public:
  // Takes up what an earlier daemon left.
  Store(EventLoop& loop, Fd folder);

  [[nodiscard]] JobFolder folder_of(const std::string& id) const { return {folder_.get(), id}; }
  [[nodiscard]] const std::map<std::string, StoredJob>& jobs() const { return jobs_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t bytes_of(uid_t caller) const {
    return bytes_of_.contains(caller) ? bytes_of_.at(caller) : 0;
  }
  void add(const std::string& id, StoredJob job);
  void remove(const std::string& id);

 private:
  void take_up(const std::string& id);
  void expire();

  EventLoop& loop_;
  Fd folder_;
  std::map<std::string, StoredJob> jobs_;
  std::set<std::pair<std::chrono::sys_time<std::chrono::milliseconds>, std::string>> by_expiry_;
  std::uint64_t bytes_ = 0;
  std::map<uid_t, std::uint64_t> bytes_of_;
  Timer timer_;
};

}  // namespace sandboxd
