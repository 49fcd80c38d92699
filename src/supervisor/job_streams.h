#pragma once

#include <array>
#include <functional>

#include "contract/outcome.h"
#include "supervisor/cell.h"
#include "wire/frames.h"

namespace sandboxd {

// Moves a job's output and the runner's word into an outcome.
class JobStreams {
 public:
  // Neither may destroy the streams.
  struct Events {
    std::function<void(Clock::time_point when)> started;
    std::function<void(const char* stream, std::string_view bytes)> output;  // optional
  };

  JobStreams(EventLoop& loop, const Plan& plan, Cell::Parts& cell, Outcome& outcome, Events events);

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
    Timer rest;
    std::size_t streamed = 0, reads = 0;
  };

  void read_runner();
  void take_frame(wire::Frame kind, std::string_view payload);
  void read_output(Output& output, std::size_t most);
  void await_output(Output& output, std::size_t last_read);
  void stream(Output& output, std::string_view text_so_far) const;

  const Plan& plan_;
  Cell::Parts& cell_;
  Outcome& outcome_;
  Events events_;
  std::size_t text_limit_;
  std::array<Output, 2> outputs_;
  std::string unread_frames_, setup_failure_;
  std::size_t runner_bytes_left_;
  bool has_started_ = false;
};

}  // namespace sandboxd
