#pragma once

#include <memory>
#include <optional>

#include "supervisor/run/cpu_gauge.h"
#include "supervisor/run/run.h"
#include "supervisor/run/saver.h"

namespace sandboxd {

// One use of a never-used cell:
//
//   claiming -> running -> collecting -> saving -> ended
//
// claiming    a cell is taken from the pool and prepared. One that is lost before anything ran is replaced
// running     the Run of its first process, which is all that a job needs
// collecting  the cell hands over the artifacts
// saving      its files become a snapshot
//
// A session's cell can be replaced, which leads from running back to claiming.
class CellLease final : public Work {
 public:
  // Gets the new cell's plan once that takes requests, or else why the old cell stays.
  using Replaced = std::function<void(const Checked<const Plan*>&)>;

  // `on_killed` is optional. It gets the first cause when the cell's processes are ended for it.
  CellLease(EventLoop& loop, Order order, Grant grant, Events events,
            std::function<void(const Ending&)> on_killed = nullptr);
  CellLease(const CellLease&) = delete;
  CellLease& operator=(const CellLease&) = delete;
  ~CellLease() override;

  void stop(Ending ending) override;
  // As stop(), but an idle session may flush its files first.
  void stop_gently(Ending ending);
  Checked<> write(UploadPiece piece) override;
  [[nodiscard]] LiveUse live_use() const override;

  // These two are for a session that runs, one at a time. If they refuse, `done` is not called.
  Checked<> snapshot(const SnapshotCall& call, Saver::Done done);
  // The old cell's processes are killed with the cause session_restored. If the new cell fails after that,
  // the lease ends.
  Checked<> replace(Plan plan, Replaced done);
  [[nodiscard]] bool is_replacing() const { return replacement_.has_value(); }

  [[nodiscard]] bool has_started() const { return run_ != nullptr; }
  // Once it has started.
  Cell& cell() { return *cell_; }
  // In place of the grant's.
  void hold_memory(Reservation memory) { grant_.memory = std::move(memory); }

 private:
  enum class State : std::uint8_t { claiming, running, collecting, saving, ended };

  static constexpr auto kMaxClaim = std::chrono::minutes(6);  // more than a template may take to start

  struct Replacement {
    std::shared_ptr<const Plan> plan;
    Replaced done;
    std::unique_ptr<Cell> cell;  // while the old one is still there
    std::unique_ptr<Saver> saver;
    std::unique_ptr<Run> run;
    bool is_committed = false;
    std::optional<Ending> later_stop;
  };

  void keep_until_gone(Cell& cell, Reservation memory = {}) const;
  void prepare(Cell& cell);
  void claim();
  bool claim_again();
  void on_cell_lost(Ending ending);
  std::unique_ptr<Run> start_first(Cell& cell, const Plan& plan);
  void run();
  void follow_use();
  void on_started(bool is_fresh);
  void on_ready();
  bool defer_stop(const Ending& ending);
  void halt(Ending ending);
  void halt_gently(Ending ending);
  void drop_cell();
  void commit_replacement();
  void give_up_replacement(const Refusal& why);
  void retire_cell(const Outcome& outcome);
  void swap_cells();
  void finish_replacement();
  void on_run_ended(Outcome outcome);
  void collect();
  void keep(Collected collected);
  void give_up_collecting(const std::shared_ptr<ArtifactReceiver>& receiver, const Error& error);
  void save();
  void on_saved(const Checked<std::string>& id);
  void end();

  EventLoop& loop_;
  Order order_;
  Grant grant_;
  // The grant's, which each of its cells keeps until it is gone.
  std::shared_ptr<Reservation> devices_ = std::make_shared<Reservation>(std::move(grant_.devices));
  Events events_;
  std::function<void(const Ending&)> on_killed_;

  State state_ = State::claiming;
  std::size_t retries_ = 0;
  Clock::time_point admitted_at_ = Clock::now();
  Clock::duration claim_time_{};
  Outcome outcome_, earlier_;
  bool is_taking_snapshot_ = false;
  std::optional<Ending> if_not_collected_;  // the first cause, should the collection not be completed
  Timer timer_;
  std::shared_ptr<const Plan> restored_plan_;  // the order's, once the cell has been replaced
  std::unique_ptr<Cell> cell_;
  std::unique_ptr<Saver> saver_;
  std::optional<Replacement> replacement_;
  std::unique_ptr<Run> run_;
  std::optional<CpuGauge> gauge_;
  Reservation disk_share_;
};

}  // namespace sandboxd
