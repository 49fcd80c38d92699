#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "audit/reading/head_note.h"
#include "audit/writing/log_files.h"
#include "audit/writing/retention.h"
#include "base/codec/json.h"
#include "base/loop/event_loop.h"
#include "base/signing/keys.h"

namespace sandboxd {

struct AuditEvent {
  std::string type;
  std::string job;  // empty if the event is not about one
  Json caller;      // null for the daemon's own events
  Json facts;       // an object, or null
};

// The hash-chained log. An event is in its file when a call returns, and on the disk within moments.
class AuditLog {
 public:
  // Carries on an earlier daemon's chain, and records each job that it left open as lost, unless it
  // `is_waiting` in the store to be run.
  static Result<std::unique_ptr<AuditLog>> open(
      EventLoop& loop, Fd folder, int control_folder,
      const std::function<bool(const std::string& job)>& is_waiting = nullptr);
  AuditLog(EventLoop& loop, LogFiles files)
      : loop_(loop),
        files_(std::move(files)),
        sync_timer_(loop),
        retry_timer_(loop),
        checkpoint_timer_(loop),
        prune_timer_(loop) {}
  AuditLog(const AuditLog&) = delete;
  AuditLog& operator=(const AuditLog&) = delete;
  ~AuditLog();

  void follow(AuditRules rules, std::optional<PrivateKey> key);
  // Signs the log so far, if there is a key.
  Result<> checkpoint();

  // For what has not happened yet, and must not unless this works.
  Result<> try_record(const AuditEvent& event);
  // For what has happened. If it cannot be written now, it is as soon as it can.
  void record(AuditEvent event);
  // Fails while any recorded event is not in its file.
  Result<> catch_up();
  // Whether some recorded event is not in its file yet. Unlike catch_up(), this makes no system call.
  [[nodiscard]] bool is_behind() const { return !backlog_.empty(); }
  // Fails if a new job could not count on being recorded.
  Result<> check_health();

  // Whether the log's files have accepted this job, and not ended it.
  [[nodiscard]] bool is_open(const std::string& job) const { return open_jobs_.contains(job); }
  [[nodiscard]] std::uint64_t last_seq() const { return seq_; }
  [[nodiscard]] const std::string& last_hash() const { return last_hash_; }
  [[nodiscard]] int folder() const { return files_.folder(); }
  // The seq of the latest log.broken that is still in the log, or 0.
  [[nodiscard]] std::uint64_t last_break() const;
  [[nodiscard]] bool has_broken_since_start() const { return has_broken_; }
  void when_written(std::function<void()> callback) { on_written_ = std::move(callback); }

 private:
  Result<> write(const AuditEvent& event);
  Result<> write_backlog();
  Result<> prepare_for_new();
  Result<> note_break(Result<std::optional<LogBreak>> examined);
  void turn_segment_if_due();
  [[nodiscard]] HeadNote head_note() const { return {{seq_, last_hash_}, last_break_}; }
  [[nodiscard]] std::uint64_t settled_seq() const;
  void prune_after(Clock::duration delay);
  void prune(Result<std::vector<OldSegment>> old);
  void sync_soon();
  void note(const Result<>& result);

  EventLoop& loop_;
  LogFiles files_;
  AuditRules rules_{.file_bytes = UINT64_MAX};
  std::optional<PrivateKey> key_;
  std::uint64_t seq_ = 0, signed_seq_ = 0, last_break_ = 0;
  std::string last_hash_;
  std::deque<AuditEvent> backlog_;
  std::map<std::string, std::uint64_t> open_jobs_;  // where each was accepted
  Result<> last_sync_;
  bool is_syncing_ = false, is_failing_ = false, is_pruning_ = false, has_broken_ = false;
  Timer sync_timer_, retry_timer_, checkpoint_timer_, prune_timer_;
  std::function<void()> on_written_;
};

}  // namespace sandboxd
