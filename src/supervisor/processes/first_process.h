#pragma once

#include <memory>
#include <string>

#include "supervisor/processes/enclosure.h"
#include "supervisor/processes/frame_stream.h"
#include "supervisor/processes/local_process.h"
#include "supervisor/processes/runner_reports.h"

namespace sandboxd {

// The template's fork, which places the files and then runs the job. For a session, or a job with cases, it
// stands for the whole: once it has started, SessionHelpers or CaseParent takes over the interpreter, and
// this ends only with the cell.
class FirstProcess final : public LocalProcess {
 public:
  FirstProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener);

  Outflow::Progress write(Inlet inlet, Outflow& bytes) override;
  void stop() override;

  void on_helpers_changed() override;
  void on_interpreter_end(const ProcessEnd& end, bool was_ready) override;
  // Takes in the runner's word that it has started, if that is waiting.
  void catch_up_on_start();
  void note_exit(const ProcessEnd& status);
  void end_with_cell(bool is_empty);

 protected:
  bool on_output(Stream stream, std::string_view bytes) override;

 private:
  // A job stays `running`.
  enum class State : std::uint8_t { placing_files, running, serving, leaving };

  void begin_reading();
  void on_frame(wire::Frame kind, std::optional<std::string> payload);
  void on_started(const std::string& payload);

  State state_ = State::placing_files;
  Clock::time_point ordered_at_ = Clock::now();
  Enclosure::Streams unread_;            // until the first frames have gone
  std::unique_ptr<FrameStream> runner_;  // null once it is taken over
  Outflow first_frames_;
  RunnerReports reports_;
  ProcessEnd end_;
  Timer leave_timer_;
};

}  // namespace sandboxd
