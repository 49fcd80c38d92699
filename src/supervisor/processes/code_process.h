#pragma once

#include "supervisor/processes/frame_stream.h"
#include "supervisor/processes/local_process.h"

namespace sandboxd {

// Code in a session's interpreter, with pipes of its own for its output:
//
//   waiting -> sent -> running
//
// It goes back from `sent` to `waiting`, once, if the interpreter turns out to have died before it.
class CodeProcess final : public LocalProcess {
 public:
  CodeProcess(CellProcesses& cell, ProcessSpec spec, Listener& listener);
  CodeProcess(const CodeProcess&) = delete;
  CodeProcess& operator=(const CodeProcess&) = delete;
  ~CodeProcess() override;

  void reply_to_tool_call(const std::string& payload) override;
  void stop() override;

  void on_helpers_changed() override;
  void on_interpreter_end(const ProcessEnd& end, bool was_ready) override;

 private:
  enum class State : std::uint8_t { waiting, sent, running };

  Result<> send(FrameStream& interpreter);
  void on_frame(wire::Frame kind, std::optional<std::string> payload);
  void give_last_chance();

  ProcessSpec spec_;
  State state_ = State::waiting;
  bool is_stopped_ = false, has_retried_ = false;
  std::int32_t newest_spared_pid_ = 0;
  Timer grace_timer_;
};

}  // namespace sandboxd
