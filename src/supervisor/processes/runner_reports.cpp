#include "supervisor/processes/runner_reports.h"

#include "base/sys/files.h"
#include "supervisor/processes/command_handle.h"

namespace sandboxd {

bool RunnerReports::take(wire::Frame kind, std::optional<std::string> payload) {
  constexpr std::size_t kExceptionFrames = 3;
  if (is_command_ && kind == wire::Frame::exec_failed) {
    exec_errno_ = static_cast<int>(leading_number(payload.value_or("")).value_or(0));
    if (payload) program_head_ = payload->substr(payload->find('\0') + 1);
    return true;
  }
  if (is_writable_ && !is_command_ && kind == wire::Frame::lacks_python && payload && !failure_) {
    failure_ = python_missing(payload->substr(0, 32));
    return true;
  }
  const bool is_display = kind == wire::Frame::display && payload != "";
  if (!is_display && (!payload || ++exception_frames_ > kExceptionFrames)) return false;
  listener_.on_report(kind, std::move(payload));
  return true;
}

void RunnerReports::add_to(ProcessEnd& end) const {
  end.exec_errno = exec_errno_;
  end.program_head = program_head_;
  if (failure_ && !end.failure && end.exit_code == 127) end.failure = failure_;
}

Clock::time_point start_time_in(std::string_view payload) {
  return Clock::time_point(std::chrono::nanoseconds(leading_number(payload).value_or(0)));
}

}  // namespace sandboxd
