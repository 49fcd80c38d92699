#pragma once

#include <functional>
#include <memory>
#include <string>

#include "audit/writing/audit_log.h"
#include "supervisor/call/call.h"
#include "supervisor/cell/cell.h"

namespace sandboxd {

// What a session's steps need of it.
struct StepContext {
  EventLoop& loop;
  AuditLog& audit;
  const std::string& id;
  const Plan& plan;
  std::function<Cell&()> cell;                       // the one that the session has now
  std::function<std::uint64_t()> lost_interpreters;  // in that cell, if there is one
  std::function<void()> changed;                     // has the session advance its steps, from the event loop
  // To be held while a worker thread writes out a long answer. No step begins while several are.
  std::function<Reservation()> count_answer;
  // Counts bytes against the limit on what the supervisor holds for this caller.
  std::function<Checked<Reservation>(std::uint64_t bytes)> hold_bytes;
  std::function<void()> note_use;  // as a request does, this keeps it from being idle

  std::uint64_t tool_calls = 0;
  std::uint64_t lost_interpreters_told = 0;  // as many as results have told the caller of
};

// One request that a session works on, from its arrival to its answer.
class Step {
 public:
  // Runs wait for each other, and so do files. All wait for the writes that came before them.
  enum class Lane : std::uint8_t { run, exec, process, connection, read, write };

  Step(StepContext& context, std::shared_ptr<Call> call, Lane lane)
      : context_(context), call_(std::move(call)), lane_(lane) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  [[nodiscard]] Lane lane() const { return lane_; }
  [[nodiscard]] bool has_begun() const { return progress_ != Progress::waiting; }
  [[nodiscard]] bool is_done() const { return progress_ == Progress::done; }
  // Whether it may go on only while the session has its share of the host's budget.
  [[nodiscard]] virtual bool needs_turn() const = 0;

  // Nothing is ahead of it, and the session has a turn if it needs one. Called again after each change.
  virtual void advance() = 0;
  virtual void cancel(Ending ending) = 0;
  // The session is over, or is being restored, and its processes are being ended.
  virtual void on_session_end(Ending ending) = 0;

  Reservation queued_bytes;  // its part of what its caller may have waiting

 protected:
  void mark_begun() { progress_ = Progress::begun; }
  void mark_done() {
    progress_ = Progress::done;
    context_.changed();
  }
  [[nodiscard]] AuditEvent event(const char* type, Json facts) const {
    return {type, context_.id, call_->caller().to_json(), std::move(facts)};
  }
  // For a request that has no result in which to tell of an ending.
  static Refusal refusal_at(const Ending& ending) {
    if (ending.status == Status::sandbox_error) return {ending.cause, ending.detail};
    const Cause cause = ending.cause == Cause::session_restored ? ending.cause : Cause::session_ended;
    return {cause, "the call was cancelled " + ending.detail, "/id"};
  }

  StepContext& context_;
  std::shared_ptr<Call> call_;

 private:
  enum class Progress : std::uint8_t { waiting, begun, done };

  Lane lane_;
  Progress progress_ = Progress::waiting;
};

}  // namespace sandboxd
