#pragma once

#include <functional>
#include <memory>
#include <string>

#include "audit/writing/audit_log.h"
#include "supervisor/jobs/metrics.h"
#include "supervisor/queue/admission.h"
#include "supervisor/run/work.h"

namespace sandboxd {

// What every task needs, on its way through the queue to a cell.
struct TaskContext {
  EventLoop& loop;
  AuditLog& audit;
  Admission& admission;
  CellPools& pools;
  Metrics& metrics;
  Snapshots& snapshots;
  Volumes& volumes;
  DiskBudget& disks;
};

// One piece of accepted work, from its audit event until its result has gone out. Its four kinds differ in
// what they wait for and who gets the result: JobTask, SessionTask, InstallTask and CheckTask.
class Task : public std::enable_shared_from_this<Task> {
 public:
  // It passes through these in order, and skips those that it has no need of.
  enum class State : std::uint8_t {
    accepted,
    awaiting_approval,
    awaiting_packages,
    queued,
    starting,  // admitted: a cell is prepared, and its files are placed
    running,
    outputs_held,  // until they are approved
    finishing,     // its result is being written out
  };

  Task(const TaskContext& context, Caller caller, Plan plan);
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const Caller& caller() const { return caller_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Demand& demand() const { return demand_; }
  [[nodiscard]] State state() const { return state_; }

  [[nodiscard]] Moment accepted_at() const { return accepted_at_; }

  // Null unless it is waiting to start.
  [[nodiscard]] const char* waiting_for() const;
  // Nothing unless it has a cell.
  [[nodiscard]] std::optional<LiveUse> live_use() const {
    return state_ == State::starting || state_ == State::running
               ? std::optional(work_ ? work_->live_use() : LiveUse{})
               : std::nullopt;
  }

  // Whether there is room for it, before it is accepted.
  virtual Checked<> check_room() const;
  [[nodiscard]] AuditEvent accepted_event() const;
  // It has been accepted. `forget` lets go of it once its result has gone out.
  void begin(std::function<void()> forget);

  // The first cause wins.
  virtual void stop(Ending ending);
  // The daemon is shutting down. Work under way may finish, but nothing may wait.
  virtual void drain();
  // Whether it is only waiting for its caller.
  [[nodiscard]] virtual bool is_idle() const { return false; }

 protected:
  // `asked.kind` in the audit log.
  [[nodiscard]] virtual const char* kind() const { return "code"; }
  // Takes it from `accepted` to its first wait.
  virtual void proceed() { enqueue(); }
  virtual void start_work(Grant grant);
  [[nodiscard]] virtual Work::Order work_order();
  [[nodiscard]] virtual Work::Events work_events();
  virtual void on_work_ended(Outcome outcome) { finish(std::move(outcome)); }
  // Must lead to forget().
  virtual void deliver(Outcome outcome) = 0;

  // Gives up the place where it was waiting.
  void enter(State state);
  // Until it enters another state.
  void wait_with(Reservation place) { place_ = std::move(place); }
  void enqueue();
  // The time spent waiting for a person is not counted as time in the queue.
  void restart_queue_time() { queued_at_ = Clock::now(); }
  void refill_pool() { pool_->refill_soon(); }
  void record(const char* type, Json facts) const;
  void finish(Outcome outcome);
  void forget();

  TaskContext context_;
  Caller caller_;
  Plan plan_;
  Demand demand_;
  Moment accepted_at_ = moment_now();
  std::string id_;
  std::unique_ptr<Work> work_;  // from `starting` until it is forgotten, or its outputs are held

 private:
  Checked<> open_volumes(Grant& grant);
  void end_work(Outcome outcome);

  State state_ = State::accepted;
  std::function<void()> forget_;
  std::shared_ptr<CellPool> pool_;
  std::uint64_t ticket_ = 0;
  Clock::time_point queued_at_ = Clock::now();
  Clock::duration queue_time_{};
  Reservation place_;
};

}  // namespace sandboxd
