#pragma once

#include <functional>

#include "supervisor/cell.h"
#include "supervisor/frame_stream.h"
#include "supervisor/output_pipe.h"
#include "supervisor/testimony.h"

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
  void catch_up() { runner_.catch_up(); }
  // The job's processes have all ended.
  void finish();

  [[nodiscard]] const std::string& setup_failure() const { return setup_failure_; }

 private:
  void take_frame(wire::Frame kind, std::optional<std::string> payload);
  OutputPipe::Events output_events();

  const Plan& plan_;
  Cell::Parts& cell_;
  Outcome& outcome_;
  Events events_;
  Testimony testimony_;
  FrameStream runner_;
  OutputPipe output_, errors_;
  std::string setup_failure_;
  std::size_t other_frames_ = 0;
  bool has_started_ = false;
};

}  // namespace sandboxd
