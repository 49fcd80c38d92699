#pragma once

#include <memory>
#include <optional>

#include "supervisor/run/cpu_gauge.h"
#include "supervisor/run/run.h"
#include "supervisor/run/work.h"

namespace sandboxd {

// One use of a never-used cell:
//
//   claiming -> running -> collecting -> saving -> ended
//
// claiming    a cell is taken from the pool and prepared. One that is lost before anything ran is replaced
// running     the Run of its first process, which is all that a job needs
// collecting  the cell hands over the artifacts
// saving      its files become a snapshot
class CellLease final : public Work {
 public:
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

  [[nodiscard]] bool has_started() const { return run_.has_value(); }
  // Once it has started.
  Cell& cell() { return *cell_; }
  // In place of the grant's.
  void hold_memory(Reservation memory) { grant_.memory = std::move(memory); }

 private:
  enum class State : std::uint8_t { claiming, running, collecting, saving, ended };

  void claim();
  bool claim_again();
  void on_cell_lost(Ending ending);
  void run();
  void on_run_ended(Outcome outcome);
  void collect();
  void keep(Collected collected);
  void give_up_collecting(const std::shared_ptr<ArtifactReceiver>& receiver, const Error& error);
  void save();
  void on_saved(const std::string& id, const Checked<>& kept);
  void end();

  EventLoop& loop_;
  Order order_;
  Grant grant_;
  Events events_;
  std::function<void(const Ending&)> on_killed_;

  State state_ = State::claiming;
  std::size_t retries_ = 0;
  Clock::time_point admitted_at_ = Clock::now();
  Clock::duration claim_time_{};
  Outcome outcome_;
  std::optional<Ending> if_not_collected_;  // the first cause, should the collection not be completed
  Timer timer_;
  std::unique_ptr<Cell> cell_;
  std::optional<Run> run_;
  std::optional<CpuGauge> gauge_;
  Reservation disk_share_;
};

}  // namespace sandboxd
