#pragma once

#include <array>
#include <functional>

#include "contract/outcome.h"
#include "loop/outflow.h"
#include "supervisor/cell.h"
#include "wire/frames.h"

namespace sandboxd {

// Moves a job's bytes: the job and its stdin into the cell, and its output and the runner's word into an
// outcome.
class JobStreams {
 public:
  // Neither may destroy the streams.
  struct Events {
    std::function<void(Clock::time_point when)> started;
    std::function<void(const char* stream, std::string_view bytes)> output;  // optional
  };

  JobStreams(const Plan& plan, Cell::Parts& cell, Outcome& outcome, Events events);

  // Takes in all that waits now.
  void catch_up();
  // The job's processes have all ended.
  void finish();
  [[nodiscard]] const std::string& setup_failure() const { return setup_failure_; }

 private:
  struct Output {
    const char* name;
    Watch& pipe;
    OutputBuffer& buffer;
    std::size_t streamed = 0;
  };

  void pack_job();
  void send_job();
  void send_input();
  void read_runner();
  void take_frame(wire::Frame kind, std::string_view payload);
  void read_output(Output& output, std::size_t most);
  void stream(Output& output, std::string_view text_so_far) const;

  const Plan& plan_;
  Cell::Parts& cell_;
  Outcome& outcome_;
  Events events_;
  std::size_t text_limit_;
  Outflow job_, input_;
  std::array<Output, 2> outputs_;
  std::string unread_frames_, setup_failure_;
  std::size_t runner_bytes_left_;
  bool has_started_ = false;
};

}  // namespace sandboxd
