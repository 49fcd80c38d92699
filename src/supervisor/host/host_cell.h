#pragma once

#include <memory>

#include "supervisor/cell/cell.h"
#include "supervisor/host/cell_handle.h"
#include "supervisor/host/gate.h"
#include "supervisor/processes/spec.h"

namespace sandboxd {

// What every kind of cell has on the host: a cgroup, any disks and packages, and a way out.
class HostCell : public Cell {
 public:
  using Dispose = std::function<void(std::unique_ptr<CellHandle> used)>;

  HostCell(EventLoop& loop, LauncherLink& link, const Plan& plan, std::unique_ptr<CellHandle> handle,
           Dispose dispose);
  HostCell(const HostCell&) = delete;
  HostCell& operator=(const HostCell&) = delete;
  ~HostCell() override;

  void prepare(Events events) override;
  void keep_after_crash(const std::string& snapshot) override {
    handle_->disk_link().keep_after_crash(snapshot);
  }

  [[nodiscard]] std::chrono::microseconds cpu_time() const override {
    return handle_->meter().cpu_time() - handle_->cpu_before_job();
  }
  [[nodiscard]] std::optional<std::chrono::microseconds> cpu_wait_time() const override;
  [[nodiscard]] std::chrono::microseconds throttled_time() const override {
    return handle_->meter().throttled_time();
  }
  [[nodiscard]] bool is_disk_full() const override;
  [[nodiscard]] DiskUse disk_use() const override;
  void set_yielding(bool is_yielding) override { handle_->meter().set_yielding(is_yielding); }
  void rest() override { handle_->close_meter(); }
  void keep_until_gone(Reservation memory) override { handle_->keep_until_gone(std::move(memory)); }

 protected:
  // It has all that its plan grants, and `ready` follows.
  virtual void on_prepared(CellSpec spec) = 0;
  // Only once it is prepared. This must lead to raise_lost(), from the event loop.
  virtual void on_lost(Ending ending) = 0;

  [[nodiscard]] EventLoop& loop() const { return loop_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] CellHandle& handle() const { return *handle_; }
  [[nodiscard]] ProcessSpec spec_for(const ProcessOrder& order) const;
  // As the host's kernel and the proxy have them.
  CellCounters host_counters();
  // Gives whether the proxy has reported the last connection. Ask again until it has.
  bool shut_gate() { return !gate_ || gate_->close(); }
  void raise_killed() const { events_.killed(); }
  void raise_lost(Ending ending) { std::exchange(events_.lost, nullptr)(std::move(ending)); }

 private:
  enum class State : std::uint8_t { preparing, prepared, lost_unprepared };

  void prepare_next();
  void open_gate();
  void lose(Ending ending);
  void note_denial(Denial denial, const std::string& reason);

  EventLoop& loop_;
  LauncherLink& link_;
  const Plan& plan_;
  std::unique_ptr<CellHandle> handle_;
  Dispose dispose_;
  Events events_;
  State state_ = State::preparing;
  Timer loss_timer_;
  std::unique_ptr<Gate> gate_;
  Denials denials_;
};

}  // namespace sandboxd
