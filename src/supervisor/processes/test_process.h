#pragma once

#include <memory>
#include <optional>

#include "supervisor/processes/frame_stream.h"
#include "supervisor/processes/local_process.h"
#include "supervisor/processes/runner_reports.h"

namespace sandboxd {

// A process of a job with cases, which the CaseParent starts. It gets its order as a job does.
class TestProcess final : public LocalProcess {
 public:
  TestProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener);
  TestProcess(const TestProcess&) = delete;
  TestProcess& operator=(const TestProcess&) = delete;
  ~TestProcess() override;

  void stop() override;

  void on_helpers_changed() override;
  void on_interpreter_end(const ProcessEnd& end, bool was_ready) override;

 protected:
  bool on_output(Stream stream, std::string_view bytes) override;

 private:
  enum class State : std::uint8_t { waiting, ordered, running, ended };

  Result<> order();
  void send_setup();
  void on_frame(wire::Frame kind, std::optional<std::string> payload);

  ProcessSpec spec_;
  State state_ = State::waiting;
  std::unique_ptr<FrameStream> runner_;  // once it is ordered
  RunnerReports reports_;
};

}  // namespace sandboxd
