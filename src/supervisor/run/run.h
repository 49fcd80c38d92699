#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "supervisor/cell/cell.h"
#include "supervisor/run/file_delivery.h"
#include "supervisor/run/reports.h"
#include "supervisor/run/run_clock.h"

namespace sandboxd {

// One process in a cell, from its order to its outcome: its input and output, its clock and limits, and why
// it ended. A job is one Run. A session is one that lasts, with another for each call. So is a job with
// cases, with another for each process that they need.
class Run final : private CellProcess::Listener {
 public:
  // All but `ended` are optional.
  struct Events {
    std::function<void(bool is_fresh)> started;  // may be raised by the constructor
    std::function<void()> ready;                 // see CellProcess::Listener
    // Asks the caller for a file, or for stdin.
    std::function<void(const std::optional<std::string>& path)> wants_upload;
    // The pieces add up to the stream's text in the outcome.
    std::function<void(Stream stream, std::string_view bytes)> output;
    // With this, `output` gets every byte instead. If it gives false, no more comes until resume_output().
    std::function<bool()> has_room;
    std::function<void(std::string payload)> tool_call;
    std::function<void()> stopping;
    std::function<void(Outcome outcome)> ended;
  };

  // With `has_open_input`, stdin stays open for write(), though the plan has no upload.
  Run(EventLoop& loop, EventLoop::Owner caller, Cell& cell, const ProcessOrder& order, Events events,
      bool has_open_input = false);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() override = default;

  [[nodiscard]] bool has_started() const { return outcome_.has_started; }
  [[nodiscard]] bool is_stopped() const { return first_cause_.has_value(); }
  [[nodiscard]] const std::optional<Ending>& first_cause() const { return first_cause_; }
  // For what concerns neither the clock nor the outcome, such as a signal. Not after `ended`.
  CellProcess& process() { return *process_; }

  Checked<> write(UploadPiece piece);
  // For the owner of an open input, who adds to it and then sends it.
  [[nodiscard]] bool takes_input() const { return process_ && input_.is_open(); }
  Outflow& unsent_input() { return input_.unsent(); }
  void send_input();
  // The first cause wins. `ended` follows.
  void stop(Ending ending);

  // While the code waits for its caller, wall_s does not count.
  void pause_clock();
  void resume_clock();
  // Its limits of time, and its usage, count anew from here. Gives the wall and CPU time so far.
  Usage lap();
  // From here on it may take any time.
  void lift_time_limits();

 private:
  void on_start(Clock::time_point when, bool is_fresh) override;
  void on_ready() override;
  void on_false_start() override;
  void on_writable(CellProcess::Inlet inlet) override;
  bool on_output(Stream stream, std::string_view bytes) override;
  [[nodiscard]] std::size_t max_report_bytes(wire::Frame kind) const override;
  void on_report(wire::Frame kind, std::optional<std::string> payload) override;
  void on_end(ProcessEnd end) override;

  // Whatever happens in the cell meanwhile is then its doing.
  [[nodiscard]] bool has_cell_to_itself() const {
    return plan_.job.is_test() || (plan_.job.role == Job::Role::job && !plan_.job.grading);
  }
  void deliver_files(EventLoop& loop, EventLoop::Owner caller);
  void load_input();
  Checked<> write_input(UploadPiece piece);
  void stream_output(Stream stream, std::string_view text_so_far);
  void look_after(Clock::duration pause);
  void watch_limits();
  [[nodiscard]] bool is_look_overdue() const;
  void stop_clock(const ProcessEnd& end);
  [[nodiscard]] Ending judge(const ProcessEnd& end, bool saw_memory_kill) const;
  [[nodiscard]] std::optional<Ending> unseen_overrun() const;
  [[nodiscard]] Ending timeout() const;
  [[nodiscard]] Ending memory_ending() const;
  void measure(const CellCounters& now);

  Cell& cell_;
  const Plan& plan_;
  ProcessOrder::Kind kind_;
  Events events_;
  bool has_open_input_, has_terminal_;

  Outcome outcome_;
  std::optional<Ending> first_cause_;
  Clock::time_point stopped_at_;
  Reports reports_;
  std::array<std::size_t, kStreams.size()> streamed_bytes_{};

  CellCounters before_;
  Clock::time_point ordered_at_ = Clock::now();
  RunClock clock_;
  bool has_time_limits_;
  Clock::duration max_wall_;
  std::optional<Clock::duration> max_cpu_;
  Clock::time_point looked_at_, next_look_;
  Clock::duration quiet_time_{};  // for which it has wanted no CPU
  Timer timer_;

  std::unique_ptr<CellProcess> process_;  // null once it has ended
  std::optional<FileDelivery> files_;
  Feed input_{CellProcess::Inlet::input};
};

// Cuts output into pieces that fit a notification, between characters.
void for_each_piece(std::string_view text, const std::function<void(std::string_view)>& take);

}  // namespace sandboxd
