#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "base/loop/event_loop.h"
#include "base/sys/reservation.h"
#include "contract/keyring.h"
#include "supervisor/store/job_folder.h"

namespace sandboxd {

inline constexpr const char* kStoreIsFull =
    "this caller's part of the store is full; delete stored jobs, or raise store_mib in the daemon's "
    "configuration";

// A submitted job that an earlier daemon left without a result that this one can read.
struct Unfinished {
  std::string id;
  Submission submission;
  bool had_result = false;  // under a key that went with that daemon
};

// The results and artifacts that outlast their request, until they expire.
class Store {
 public:
  // Takes up what an earlier daemon left. `folder` is the one called "store" in `state_folder`.
  Store(EventLoop& loop, Fd folder, int state_folder);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  // Tries once more to save what the disk would not take. No worker may be running.
  ~Store();

  void set_capacity_each(std::uint64_t bytes) { capacity_each_ = bytes; }
  void set_keys(std::shared_ptr<const Keyring> keys) { keys_ = std::move(keys); }
  // In the order in which they were submitted.
  std::vector<Unfinished> take_unfinished() { return std::exchange(unfinished_, {}); }
  // Fails if the next daemon would not find this folder.
  Checked<> check_in_place() const;
  // What an operator must mend, if anything.
  [[nodiscard]] std::optional<std::string> problem() const;

  // Null for none. A regulated job always has one, if only one that ends with this process.
  [[nodiscard]] std::shared_ptr<const StoreKey> key_for_new(bool is_regulated) const;
  [[nodiscard]] std::string id_of(const std::shared_ptr<const StoreKey>& key) const;
  [[nodiscard]] JobFolder folder_of(const std::string& id,
                                    std::shared_ptr<const StoreKey> key = nullptr) const {
    return {folder_.get(), id, std::move(key)};
  }
  Checked<JobFolder> folder_under_key(const std::string& id, const std::string& key_id) const;
  Checked<JobFolder> folder_to_read(const std::string& id) const;

  [[nodiscard]] const std::map<std::string, StoredJob>& jobs() const { return jobs_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  // What is left of this caller's part for results. Requests do not lessen it, or a long queue would keep
  // its own jobs from running.
  [[nodiscard]] std::uint64_t room_of(const CallerId& caller) const;
  // For a result that is kept only in case someone asks. Those must not crowd out the ones that are needed.
  [[nodiscard]] bool has_room_to_spare(const CallerId& caller) const {
    return room_of(caller) > capacity_each_ / 2;
  }
  [[nodiscard]] bool has_room_for_request(const CallerId& caller) const;
  // Counts a submitted job's request while it waits on the disk.
  Reservation count_request(const CallerId& caller, std::uint64_t bytes);

  // Its folder has been committed.
  void add(const std::string& id, StoredJob job);
  // `folder` holds its result, and is committed as soon as the disk allows.
  void add_unsaved(const std::string& id, StoredJob job, JobFolder folder);
  // `part` is one of StoredJob::undelivered.
  void note_delivered(const std::string& id, const std::string& part);
  void remove(const std::string& id);

 private:
  void take_up(const std::string& id);
  void take_up_unfinished(const std::string& id, bool had_result);
  void save_after(Clock::duration delay);
  void save();
  void remove_folder(const std::string& id);
  void expire();

  EventLoop& loop_;
  Fd folder_;
  int state_folder_;
  std::map<std::string, StoredJob> jobs_;
  std::vector<Unfinished> unfinished_;
  std::set<std::pair<std::chrono::sys_time<std::chrono::milliseconds>, std::string>> by_expiry_;
  std::uint64_t bytes_ = 0, capacity_each_ = 0;
  std::map<CallerId, std::uint64_t> bytes_of_, request_bytes_of_;
  std::shared_ptr<const Keyring> keys_ = std::make_shared<Keyring>();
  std::shared_ptr<const StoreKey> passing_key_ = std::make_shared<StoreKey>(StoreKey::generate());

  std::map<std::string, JobFolder> unsaved_;
  std::set<std::string> saving_;  // a worker is committing these
  std::string save_failure_;
  Timer expiry_timer_, save_timer_;
};

}  // namespace sandboxd
