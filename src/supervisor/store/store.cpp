#include "supervisor/store/store.h"

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {

Store::Store(EventLoop& loop, Fd folder, int state_folder)
    : loop_(loop),
      folder_(std::move(folder)),
      state_folder_(state_folder),
      expiry_timer_(loop),
      save_timer_(loop) {
  const auto names = list_folder(folder_.get());
  log::if_failed(names);
  for (const std::string& name : names.value_or(std::vector<std::string>{})) {
    if (name.starts_with("job_") || name.starts_with("session_")) take_up(name);
  }
}

Store::~Store() {
  for (const std::string& id : saving_) {
    if (!jobs_.contains(id)) folder_of(id).remove();
  }
  for (const auto& [id, folder] : unsaved_) {
    log::if_failed(during("the result of " + id + " is lost", folder.commit(jobs_.at(id))));
  }
}

void Store::take_up(const std::string& id) {
  auto job = folder_of(id).read_record();
  if (job && job->key_id != kPassingKey) return add(id, std::move(*job));
  if (job && job->expires <= std::chrono::system_clock::now()) return folder_of(id).remove();
  if (job || job.error().code == ENOENT) return take_up_unfinished(id, job.has_value());
  log::error("the stored job " + id + ": " + job.error().message);
  if (job.error().code == EBADMSG) take_up_unfinished(id, false);
}

// What is only of an unknown format stays, for the version that wrote it.
void Store::take_up_unfinished(const std::string& id, bool had_result) {
  auto submission = folder_of(id).read_submission();
  if (submission) return unfinished_.push_back({id, std::move(*submission), had_result});
  const Error& error = submission.error();
  if (error.code != ENOENT) log::error("the submitted job " + id + ": " + error.message);
  if (error.code == ENOENT || error.code == EBADMSG) folder_of(id).remove();
}

Checked<> Store::check_in_place() const {
  struct stat held {};
  struct stat named {};
  ::fstat(folder_.get(), &held);
  const bool is_gone = ::fstatat(state_folder_, "store", &named, 0) == 0
                           ? named.st_dev != held.st_dev || named.st_ino != held.st_ino
                           : errno == ENOENT;
  if (!is_gone) return {};
  return refuse(Cause::storage_failed,
                "the folder \"store\" in the daemon's state folder has been removed or replaced, so no "
                "submitted job or stored result is kept; restart the daemon");
}

std::optional<std::string> Store::problem() const {
  if (const Checked<> in_place = check_in_place(); !in_place) return in_place.error().message;
  if (unsaved_.empty() || save_failure_.empty()) return std::nullopt;
  return "the store cannot be written (" + save_failure_ +
         "); results that wait in memory: " + std::to_string(unsaved_.size());
}

std::shared_ptr<const StoreKey> Store::key_for_new(bool is_regulated) const {
  if (!keys_->store_keys.empty()) return keys_->store_keys.front();
  return is_regulated ? passing_key_ : nullptr;
}

std::string Store::id_of(const std::shared_ptr<const StoreKey>& key) const {
  if (key == passing_key_) return std::string(kPassingKey);
  return key ? key->id() : "";
}

Checked<JobFolder> Store::folder_under_key(const std::string& id, const std::string& key_id) const {
  if (key_id.empty()) return folder_of(id);
  if (key_id == kPassingKey) return folder_of(id, passing_key_);
  const auto key = std::ranges::find(keys_->store_keys, key_id, &StoreKey::id);
  if (key != keys_->store_keys.end()) return folder_of(id, *key);
  return refuse(Cause::store_key_missing,
                id + " is encrypted with a key that is no longer among the daemon's store_keys");
}

Checked<JobFolder> Store::folder_to_read(const std::string& id) const {
  const StoredJob& job = jobs_.at(id);
  Checked<JobFolder> folder = unsaved_.contains(id) ? unsaved_.at(id) : folder_under_key(id, job.key_id);
  if (!folder) return refuse(folder.error().cause, folder.error().message + "; list it again");
  folder->expect(job.sizes);
  return folder;
}

std::uint64_t Store::room_of(const CallerId& caller) const {
  return capacity_each_ - std::min(capacity_each_, bytes_of_.contains(caller) ? bytes_of_.at(caller) : 0);
}

bool Store::has_room_for_request(const CallerId& caller) const {
  return room_of(caller) > (request_bytes_of_.contains(caller) ? request_bytes_of_.at(caller) : 0);
}

Reservation Store::count_request(const CallerId& caller, std::uint64_t bytes) {
  const std::uint64_t on_disk = bytes + (12 * kKiB);
  request_bytes_of_[caller] += on_disk;
  return Reservation([this, caller, on_disk] { request_bytes_of_[caller] -= on_disk; });
}

void Store::add(const std::string& id, StoredJob job) {
  bytes_ += job.bytes;
  bytes_of_[job.caller] += job.bytes;
  const auto place = by_expiry_.emplace(job.expires, id).first;
  jobs_[id] = std::move(job);
  if (place == by_expiry_.begin()) expire();
}

void Store::add_unsaved(const std::string& id, StoredJob job, JobFolder folder) {
  unsaved_.insert_or_assign(id, std::move(folder));
  add(id, std::move(job));
  save_after({});
}

void Store::save_after(Clock::duration delay) {
  if (saving_.empty() && !save_timer_.pending()) save_timer_.after(delay, [this] { save(); });
}

void Store::save() {
  if (unsaved_.empty()) return save_failure_.clear();
  std::map<std::string, std::pair<JobFolder, StoredJob>> batch;
  for (const auto& [id, folder] : unsaved_) {
    batch.try_emplace(id, folder, jobs_.at(id));
    saving_.insert(id);
  }
  using Commits = std::map<std::string, Result<>>;
  const auto take = [this](const Commits& commits) {
    saving_.clear();
    save_failure_.clear();
    for (const auto& [id, committed] : commits) {
      if (!jobs_.contains(id)) remove_folder(id);
      if (committed) unsaved_.erase(id);
      if (!committed) save_failure_ = committed.error().message;
    }
    save_after(std::chrono::seconds(1));
  };
  loop_.offload(
      EventLoop::kStoreWork,
      [batch = std::move(batch)] {
        Commits commits;
        for (const auto& [id, each] : batch) commits[id] = each.first.commit(each.second);
        return commits;
      },
      take);
}

void Store::note_delivered(const std::string& id, const std::string& part) {
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && found->second.undelivered.erase(part) > 0 &&
      found->second.undelivered.empty()) {
    remove(id);
  }
}

void Store::remove(const std::string& id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  if (!saving_.contains(id)) remove_folder(id);
  unsaved_.erase(id);
  bytes_ -= found->second.bytes;
  bytes_of_[found->second.caller] -= found->second.bytes;
  by_expiry_.erase({found->second.expires, id});
  jobs_.erase(found);
}

void Store::remove_folder(const std::string& id) {
  loop_.offload(
      EventLoop::kStoreWork, [folder = folder_of(id)] { folder.remove(); }, [] {});
}

void Store::expire() {
  const auto now = std::chrono::system_clock::now();
  while (!by_expiry_.empty() && by_expiry_.begin()->first <= now) {
    remove(std::string(by_expiry_.begin()->second));
  }
  if (!by_expiry_.empty()) expiry_timer_.after(by_expiry_.begin()->first - now, [this] { expire(); });
}

}  // namespace sandboxd
