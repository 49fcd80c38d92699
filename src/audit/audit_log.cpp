#include "audit/audit_log.h"

#include <algorithm>

#include "audit/recovery.h"
#include "audit/segments.h"
#include "codec/crypto.h"
#include "codec/text.h"
#include "loop/log.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

constexpr std::uint64_t kSegmentBytes = 8 * kMiB;
constexpr auto kSyncDelay = std::chrono::milliseconds(100);
constexpr auto kRetryDelay = std::chrono::milliseconds(500);

Result<> sync_files(const std::vector<std::shared_ptr<Fd>>& files) {
  for (const auto& file : files) TRY(check(::fdatasync(file->get()), "sync"));
  return {};
}

}  // namespace

Result<std::unique_ptr<AuditLog>> AuditLog::open(EventLoop& loop, Fd folder) {
  const LogEnd end = TRY(recover_log(folder.get()));
  auto log = std::make_unique<AuditLog>(loop, std::move(folder));
  log->seq_ = end.seq;
  log->last_hash_ = end.last_hash;
  TRY(log->open_segment(end.segment));
  if (!end.torn_line.empty()) {
    log->record({.type = "log.repaired",
                 .facts = {{"torn_bytes", end.torn_line.size()}, {"torn_base64", to_base64(end.torn_line)}}});
  }
  for (const auto& [job, caller] : end.open_jobs) log->open_jobs_[job] = 1;
  for (const auto& [job, caller] : end.open_jobs) log->record({"job.lost", job, caller});
  return log;
}

AuditLog::~AuditLog() {
  on_written_ = nullptr;
  log::if_failed(catch_up());
  log::if_failed(sync_files(unsynced_));
}

Result<> AuditLog::open_segment(std::uint64_t first_seq) {
  const std::string name = segment_name(first_seq);
  Fd file = TRY(open_at(folder_.get(), name, O_WRONLY | O_CREAT | O_APPEND, 0600));
  file_bytes_ = static_cast<std::uint64_t>(TRY(check(::lseek(file.get(), 0, SEEK_END), "seek", name)));
  file_ = std::make_shared<Fd>(std::move(file));
  unsynced_.push_back(std::make_shared<Fd>(TRY(duplicate(folder_.get()))));
  return {};
}

Result<> AuditLog::write(const AuditEvent& event) {
  if (file_bytes_ >= kSegmentBytes) {
    TRY(open_segment(seq_ + 1));
    std::uint64_t settled = seq_;
    for (const auto& [job, accepted] : open_jobs_) settled = std::min(settled, accepted - 1);
    log::if_failed(mark_settled(folder_.get(), settled));
  }
  Json json{{"v", 1}, {"seq", seq_ + 1}, {"time", timestamp()}, {"type", event.type}};
  if (!event.job.empty()) json["job"] = event.job;
  if (!event.caller.is_null()) json["caller"] = event.caller;
  if (!event.facts.is_null()) json.update(event.facts);
  json["prev"] = last_hash_;
  const std::string line = to_text(json);

  // A write that failed may have left half a line.
  if (is_failing_) TRY(check(::ftruncate(file_->get(), static_cast<off_t>(file_bytes_)), "truncate"));
  TRY(write_all(file_->get(), line + '\n'));
  file_bytes_ += line.size() + 1;
  last_hash_ = sha256(line);
  ++seq_;
  if (event.type == "job.accepted") open_jobs_[event.job] = seq_;
  if (event.type == "job.finished" || event.type == "job.lost") open_jobs_.erase(event.job);
  if (std::ranges::count(unsynced_, file_) == 0) unsynced_.push_back(file_);
  sync_soon();
  if (on_written_) on_written_();
  return {};
}

void AuditLog::note(const Result<>& result) {
  if (is_failing_ && result) log::info("the audit log can be written again");
  if (!is_failing_ && !result) {
    log::error("the audit log cannot be written, so jobs are refused: " + result.error().message);
  }
  is_failing_ = !result;
}

void AuditLog::sync_soon() {
  if (is_syncing_ || unsynced_.empty()) return;
  is_syncing_ = true;
  sync_timer_.after(last_sync_ ? kSyncDelay : kRetryDelay, [this] {
    loop_.offload(
        EventLoop::kAuditWork, [files = std::exchange(unsynced_, {})] { return sync_files(files); },
        [this](Result<> synced) {
          if (!synced) log::error("the audit log: " + synced.error().message);
          if (!synced) unsynced_.push_back(file_);
          last_sync_ = std::move(synced);
          is_syncing_ = false;
          sync_soon();
        });
  });
}

Result<> AuditLog::catch_up() {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    Result<> written = write(backlog_.front());
    note(written);
    if (written) continue;
    if (!retry_timer_.pending()) retry_timer_.after(kRetryDelay, [this] { std::ignore = catch_up(); });
    return written;
  }
  return {};
}

Result<> AuditLog::try_record(const AuditEvent& event) {
  TRY(last_sync_);
  TRY(catch_up());
  Result<> written = write(event);
  note(written);
  return written;
}

void AuditLog::record(AuditEvent event) {
  backlog_.push_back(std::move(event));
  std::ignore = catch_up();
}

}  // namespace sandboxd
