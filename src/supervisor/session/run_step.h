#pragma once

#include "supervisor/session/metered_step.h"
#include "supervisor/testimony.h"

namespace sandboxd {

// One session.run:
//
//   waiting -> sent -> running <-> in_tool -> answered
//
// It goes back from `sent` to `waiting`, once, if the interpreter turns out to have died before it.
class RunStep final : public MeteredStep {
 public:
  RunStep(Stage& stage, const std::shared_ptr<Call>& call, std::uint64_t number, Plan plan,
          SessionCall details);

  [[nodiscard]] bool needs_turn() const override { return state_ != State::in_tool; }
  void advance() override;
  void take_interpreter_end(const ProcessEnd& end, bool was_ready) override;

  // Gives false if the code is not waiting for it.
  bool take_reply(ToolReply& reply);

 protected:
  bool halt() override;
  void wind_up(bool is_refused) override;

 private:
  enum class State : std::uint8_t { waiting, sent, running, in_tool, answered };

  Result<> send(FrameStream& interpreter);
  void take_frame(wire::Frame kind, std::optional<std::string> payload);
  void read_tool_call(std::string payload);
  void call_tool(Result<Json> request);
  void reply_with(const std::string& text);
  void reply_with_error(const std::string& message) { reply_with(to_text({{"error", message}})); }

  State state_ = State::waiting;
  std::vector<std::string> tools_;
  Testimony testimony_;
  bool has_retried_ = false, is_reading_tool_call_ = false;
  std::int32_t newest_spared_pid_ = 0;
  std::string runner_tag_, reply_;  // of the tool call under way
  std::uint64_t tool_call_ = 0, unsent_tool_calls_ = 0;
  std::shared_ptr<RunStep*> self_ = std::make_shared<RunStep*>(this);  // for work that may outlast the step
};

}  // namespace sandboxd
