#pragma once

#include <array>
#include <optional>

#include "supervisor/processes/output_pipe.h"
#include "supervisor/processes/spec.h"

namespace sandboxd {

class CellProcesses;

// What the processes of a cell share: our ends of their standard streams.
class LocalProcess : public CellProcess {
 public:
  LocalProcess(CellProcesses& cell, Listener& listener);
  LocalProcess(const LocalProcess&) = delete;
  LocalProcess& operator=(const LocalProcess&) = delete;
  ~LocalProcess() override;

  Outflow::Progress write(Inlet inlet, Outflow& bytes) override;
  void close_input() override { input_.close(); }
  void resume_output() override;

  // From the cell. A session's helpers may now have what this waits for.
  virtual void on_helpers_changed() = 0;
  // An interpreter that `was_ready` for calls may have had none.
  virtual void on_interpreter_end(const ProcessEnd& end, bool was_ready) = 0;
  // Takes in the rest of the output, and tells the listener, which may destroy this.
  void end(ProcessEnd how);

 protected:
  CellProcesses& cell() { return cell_; }
  Listener& listener() { return listener_; }
  [[nodiscard]] int input_fd() const { return input_.fd(); }

  void write_to(Watch input);
  void read_from(Stream stream, Watch source);
  // Gives the cell's ends of new pipes for stdout and stderr.
  Result<std::vector<Fd>> open_output_pipes();
  virtual bool on_output(Stream stream, std::string_view bytes) { return listener_.on_output(stream, bytes); }
  // Nothing has run. Its input is offered again once there is somewhere to write it.
  void start_over();
  // As end(), from the event loop.
  void end_soon(ProcessEnd how);
  [[nodiscard]] bool is_ending() const { return end_timer_.pending(); }

 private:
  CellProcesses& cell_;
  Listener& listener_;
  Watch input_;  // a pipe, or a terminal's master
  enum class InputState : std::uint8_t { absent, awaited, present } input_state_ = InputState::absent;
  std::uint64_t input_bytes_ = 0;
  std::array<std::optional<OutputPipe>, kStreams.size()> outputs_;
  Timer end_timer_;
};

}  // namespace sandboxd
