#pragma once

#include <functional>
#include <memory>

#include "base/sys/reservation.h"
#include "confine/refusals.h"
#include "contract/outcome.h"
#include "supervisor/host/cell_shape.h"
#include "supervisor/host/cgroup_meter.h"
#include "supervisor/host/disk_link.h"
#include "supervisor/host/step_stats.h"
#include "supervisor/host/template.h"
#include "supervisor/processes/enclosure.h"

namespace sandboxd {

// The supervisor's side of a cell that the launcher makes, from its order to its end. A pool keeps these as
// spares, and a HostCell uses one. Destroying this destroys the cell.
class CellHandle final : public Enclosure {
 public:
  CellHandle(EventLoop& loop, LauncherLink& link, std::shared_ptr<Template> from,
             std::shared_ptr<StepStats> steps, CellShape shape, wire::CgroupLimits limits);
  CellHandle(const CellHandle&) = delete;
  CellHandle& operator=(const CellHandle&) = delete;
  ~CellHandle() override;

  // Until the last process has ended and the cgroup is removed.
  void keep_until_gone(Reservation memory) { memory_ = std::move(memory); }
  // Spends CPU time now to save the job some. The cell is not ready meanwhile.
  void rehearse();
  // It has been taken for a job.
  void claim();
  void set_limits(const wire::CgroupLimits& limits);
  void attach_layer(const Layer& layer);
  // As Cell::save(). No event follows.
  void save(const SaveOrder& order, SaveOrder::Done done);
  DiskLink& disk_link() { return disk_link_; }

  [[nodiscard]] bool is_ready() const { return state_ == State::ready; }
  [[nodiscard]] bool is_lost() const { return state_ == State::lost; }
  [[nodiscard]] bool has_rehearsed() const { return has_rehearsed_; }
  [[nodiscard]] bool has_layer() const { return has_layer_; }
  [[nodiscard]] const wire::CgroupLimits& limits() const { return limits_; }

  // These only once it has been ready.
  [[nodiscard]] const CgroupMeter& meter() const { return meter_; }
  void close_meter() { meter_.close(); }
  [[nodiscard]] std::chrono::microseconds cpu_before_job() const { return cpu_before_job_; }
  [[nodiscard]] std::chrono::microseconds wait_before_job() const { return wait_before_job_; }
  // The memory that a guest's runtime held before the job, and its peak until then.
  [[nodiscard]] std::uint64_t memory_before_job() const { return memory_before_job_; }
  [[nodiscard]] std::uint64_t peak_before_job() const { return peak_before_job_; }
  [[nodiscard]] int disk_file() const { return disk_file_.get(); }
  [[nodiscard]] bool is_writable() const { return !shape_.root.empty(); }

  Streams take_streams() override { return std::exchange(streams_, {}); }
  void restart_first_process() override;
  void interrupt_first_process() override {
    link_.send({.kind = wire::Request::Kind::interrupt, .cell = id_});
  }
  void refuse_held_exits() override { may_hold_exit_ = false; }
  Result<> kill() override;
  int init_socket() override { return init_.get(); }
  [[nodiscard]] int disk() const override { return disk_.get(); }
  [[nodiscard]] bool is_still() const override { return is_exit_held_ || meter_.processes() == 0; }
  [[nodiscard]] bool has_lost_init() const override;
  [[nodiscard]] std::uint64_t processes() const override { return meter_.processes(); }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override { return meter_.peak_memory_bytes(); }
  [[nodiscard]] std::uint64_t memory_kills() const override { return meter_.memory_kills(); }
  void after_unfrozen(Timer& timer, Clock::duration delay, std::function<void()> callback) const override {
    disk_link_.after_unfrozen(timer, delay, std::move(callback));
  }
  void note_delivery(Clock::duration time) override { steps_->add("deliver", time); }

  // Called by the cell's Template.
  void follow_template();
  void on_exit(const wire::JobExit& exit);

 private:
  enum class State : std::uint8_t { unordered, making, warming, changing, ready, lost };

  void on_notice(wire::Notice::Kind kind, Packet packet);
  void adopt(Packet cell_ready);
  Result<> wake_guest();
  void note_guest_ready();
  void note_use_before_job();
  void thaw();
  void await_runner();
  [[nodiscard]] Ending why_not_ready();
  [[nodiscard]] bool is_guest() const { return shape_.isolation != Isolation::namespaces; }
  // Where the first process, or a guest's agent, says that it waits.
  Watch& answers() { return is_guest() ? streams_.output : streams_.runner; }
  void serve_refusals();
  void answer_call(const std::optional<WaitingCall>& call);
  [[nodiscard]] bool is_restarted() const { return job_id_ != id_; }
  [[nodiscard]] bool ends_job(const WaitingCall& call) const;
  void finish_change();
  void become_ready();
  void let_go_of_disk();
  void lose(const Ending& ending);

  EventLoop& loop_;
  LauncherLink& link_;
  std::shared_ptr<Template> template_;
  std::shared_ptr<StepStats> steps_;
  CellShape shape_;
  wire::CgroupLimits limits_;
  std::uint64_t id_, job_id_ = id_;  // the template knows the cell by the second
  State state_ = State::unordered;
  bool is_ordered_ = false, is_exit_held_ = false, has_rehearsed_ = false, has_layer_ = false;
  bool is_claimed_ = false, is_frozen_ = false;
  bool may_hold_exit_ = limits_.is_session == 0;
  std::int64_t job_pid_ = 0;
  std::optional<wire::JobExit> early_exit_;
  Clock::time_point warming_since_;

  Streams streams_;
  Fd init_, disk_, disk_file_, killer_;
  CgroupMeter meter_{CgroupFolders::of(limits_.is_session != 0), wire::cgroup_name(id_)};
  DiskLink disk_link_{loop_, link_, id_, meter_};
  std::chrono::microseconds cpu_before_job_{}, wait_before_job_{};
  std::uint64_t memory_before_job_ = 0, peak_before_job_ = 0;
  Watch refusals_, init_answer_, limits_shown_;
  std::uint64_t refusal_count_ = 0;
  int changes_left_ = 0;  // that the launcher and init have yet to confirm
  Timer pause_, refusal_pause_;
  Reservation memory_;
};

}  // namespace sandboxd
