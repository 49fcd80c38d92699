#pragma once

#include <list>
#include <memory>
#include <optional>

#include "supervisor/cell/cell.h"
#include "supervisor/native/background_output.h"
#include "supervisor/native/case_parent.h"
#include "supervisor/native/cell_handle.h"
#include "supervisor/native/file_server_link.h"
#include "supervisor/native/gate.h"
#include "supervisor/native/session_helpers.h"

namespace sandboxd {

class FirstProcess;
class NativeProcess;

// A cell of namespaces on the host's own kernel. Its processes get pipes and sockets, which are passed into
// it as fds.
//
//   preparing -> live -> [killed] -> emptying -> empty -> [collecting]
//
// killed    a job's exit is awaited, since it says whether the job outran the kill
// emptying  every process that is left is killed, and the proxy reports the last connections
class NativeCell final : public Cell {
 public:
  using Dispose = std::function<void(std::unique_ptr<CellHandle> used)>;

  NativeCell(EventLoop& loop, LauncherLink& link, const Plan& plan, std::unique_ptr<CellHandle> handle,
             Dispose dispose);
  NativeCell(const NativeCell&) = delete;
  NativeCell& operator=(const NativeCell&) = delete;
  ~NativeCell() override;

  void prepare(Events events) override;
  std::unique_ptr<CellProcess> start(const ProcessOrder& order, CellProcess::Listener& listener) override;
  void transfer(const FileCall& call, std::function<void(Result<std::string>)> done) override;
  void collect(CollectOrder order, std::function<void(Result<>)> done) override;
  void save(const SaveOrder& order, SaveOrder::Done done) override;
  void snapshot(const SaveOrder& order, SaveOrder::Done done) override {
    handle_->disk_link().snapshot(order, std::move(done));
  }
  void keep_after_crash(const std::string& snapshot) override {
    handle_->disk_link().keep_after_crash(snapshot);
  }
  void kill() override;

  CellCounters counters() override;
  [[nodiscard]] std::chrono::microseconds cpu_time() const override {
    return handle_->meter().cpu_time() - handle_->cpu_before_job();
  }
  [[nodiscard]] std::optional<std::chrono::microseconds> cpu_wait_time() const override;
  [[nodiscard]] std::chrono::microseconds throttled_time() const override {
    return handle_->meter().throttled_time();
  }
  [[nodiscard]] std::uint64_t memory_bytes() const override { return handle_->meter().held_memory_bytes(); }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override;
  [[nodiscard]] bool is_disk_full() const override;
  [[nodiscard]] DiskUse disk_use() const override;
  [[nodiscard]] bool has_background_work() const override;
  void enforce_memory_limit() override;
  void set_yielding(bool is_yielding) override { handle_->meter().set_yielding(is_yielding); }
  void rest() override { handle_->close_meter(); }
  [[nodiscard]] std::uint64_t lost_interpreters() const override;
  std::string take_background_output() override { return background_.take(); }
  void keep_until_gone(Reservation memory) override { handle_->keep_until_gone(std::move(memory)); }

  // The rest is for its processes.
  EventLoop& loop() { return loop_; }
  CellHandle& handle() { return *handle_; }
  BackgroundOutput& background() { return background_; }
  [[nodiscard]] bool is_live() const { return state_ == State::live; }
  // Only in a session that has started.
  SessionHelpers& helpers() { return *helpers_; }
  void start_helpers(std::unique_ptr<FrameStream> interpreter);
  // Only in a job with cases that has started.
  CaseParent& case_parent() { return *case_parent_; }
  void start_case_parent(std::unique_ptr<FrameStream> runner, bool is_fresh);
  void forget(const NativeProcess& process);

 private:
  enum class State : std::uint8_t { preparing, live, killed, emptying, empty, collecting };

  void prepare_next();
  void open_gate();
  void lose(Ending ending);
  [[nodiscard]] std::string restart_frames(bool is_afresh) const;
  void note_denial(Denial denial, const std::string& reason);
  void on_first_exit(const wire::JobExit& exit);
  void on_helpers_changed();
  void for_each_process(const std::function<void(NativeProcess&)>& visit);
  void empty_soon();
  void empty(Clock::time_point give_up_at);

  EventLoop& loop_;
  LauncherLink& link_;
  const Plan& plan_;
  std::unique_ptr<CellHandle> handle_;
  Dispose dispose_;
  Events events_;
  State state_ = State::preparing;
  bool is_lost_ = false;
  Timer loss_timer_, kill_timer_, change_timer_;

  std::unique_ptr<Gate> gate_;
  Denials denials_;
  std::uint64_t own_memory_kills_ = 0, own_peak_bytes_ = 0;  // of enforce_memory_limit()
  BackgroundOutput background_;
  std::unique_ptr<SessionHelpers> helpers_;
  std::unique_ptr<CaseParent> case_parent_;
  std::unique_ptr<FileServerLink> file_server_;  // once a file has moved

  // Those that have not ended.
  FirstProcess* first_ = nullptr;
  std::list<NativeProcess*> others_;
};

}  // namespace sandboxd
