#pragma once

#include <optional>
#include <string>

#include "supervisor/cell/process.h"

namespace sandboxd {

// Takes the frames that a runner sends after `started`. The job's code may be their sender, unless it is a
// command, which never holds the socket.
class RunnerReports {
 public:
  RunnerReports(bool is_command, bool is_writable, CellProcess::Listener& listener)
      : is_command_(is_command), is_writable_(is_writable), listener_(listener) {}

  // Gives false for more than a runner ever sends. That is the job's doing, and it need not be listened to.
  bool take(wire::Frame kind, std::optional<std::string> payload);
  // Why a command could not be executed, if so.
  void add_to(ProcessEnd& end) const;

 private:
  bool is_command_, is_writable_;
  CellProcess::Listener& listener_;
  std::size_t exception_frames_ = 0;
  std::optional<int> exec_errno_;
  std::string program_head_;
  std::optional<Ending> failure_;
};

// Reads the time from the payload of a `started` frame.
Clock::time_point start_time_in(std::string_view payload);

}  // namespace sandboxd
