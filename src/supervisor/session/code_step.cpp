#include "supervisor/session/code_step.h"

#include <algorithm>

#include "base/sys/files.h"

namespace sandboxd {

CodeStep::CodeStep(StepContext& context, const std::shared_ptr<Call>& call, std::uint64_t number, Plan plan,
                   SessionCall details)
    : RunStep(context, call, Lane::run, number, std::move(plan), details.streams),
      tools_(std::move(details.tools)) {}

void CodeStep::advance() {
  if (tool_state_ == ToolState::answered) return reply_with(std::exchange(reply_, {}));
  if (has_begun()) return;
  Run::Events events = streaming_events();
  if (!tools_.empty()) {
    events.tool_call = [this](std::string payload) { parse_tool_call(std::move(payload)); };
  }
  events.stopping = [this] {
    if (tool_state_ < ToolState::with_caller) return;
    reply_with(R"({"error":"the call is being stopped","interrupted":true})");
  };
  begin("session.run", {{"tools", tools_}},
        {.kind = ProcessOrder::Kind::code, .call_number = number(), .tools = tools_}, std::move(events));
}

void CodeStep::parse_tool_call(std::string payload) {
  constexpr std::size_t kMaxTag = 20;
  constexpr std::size_t kMaxUnsentToolCalls = 100;  // in a row; after those, the code waits for its timeout
  if (tool_state_ != ToolState::none || unsent_tool_calls_ == kMaxUnsentToolCalls) return;
  runner_tag_ = payload.substr(0, std::min(payload.find('\0'), kMaxTag));
  payload.erase(0, runner_tag_.size() + 1);
  tool_state_ = ToolState::parsing;
  const bool is_heavy = payload.size() > 64 * kKiB;
  context_.loop.offload_if(
      is_heavy, call_->caller().worker_key(),
      [text = std::move(payload)] { return parse_json(text, nullptr, 1); },
      lifetime_.guard([this](Result<Json> request) { call_tool(std::move(request)); }));
}

void CodeStep::call_tool(Result<Json> request) {
  if (is_done()) return;
  ++unsent_tool_calls_;
  if (run()->is_stopped()) return reply_with_error("the call is being stopped");
  if (!request) return reply_with_error("the arguments cannot be sent: " + request.error().message);
  Json& asked = *request;
  if (!asked.is_object() || !asked["args"].is_array() || !asked["kwargs"].is_object() ||
      std::ranges::none_of(tools_, [&](const std::string& tool) { return asked["name"] == tool; })) {
    return reply_with_error("this is not one of the tools of this call");
  }
  const std::uint64_t tool_call = ++context_.tool_calls;
  const Json facts{{"step", number()}, {"call", tool_call}, {"name", asked["name"]}};
  if (!context_.audit.try_record(event("session.call", facts))) {
    return reply_with_error("the audit log cannot be written");
  }
  tool_call_ = tool_call;
  unsent_tool_calls_ = 0;
  tool_state_ = ToolState::with_caller;
  run()->pause_clock();
  context_.changed();
  call_->notify("session.call", {{"id", context_.id},
                                 {"call", tool_call},
                                 {"name", std::move(asked["name"])},
                                 {"args", std::move(asked["args"])},
                                 {"kwargs", std::move(asked["kwargs"])}});
}

bool CodeStep::take_reply(ToolReply& reply) {
  if (is_done() || tool_state_ != ToolState::with_caller || reply.call != tool_call_) return false;
  tool_state_ = ToolState::answered;
  reply_ = std::move(reply.text);
  context_.changed();
  return true;
}

void CodeStep::reply_with(const std::string& text) {
  tool_state_ = ToolState::none;
  run()->process().reply_to_tool_call(runner_tag_ + '\0' + text);
  context_.changed();
  run()->resume_clock();
}

// A loss is told until a result that has it reaches the caller.
void CodeStep::complete(Outcome& outcome) {
  const std::uint64_t lost = context_.lost_interpreters();
  outcome.is_state_kept = lost == context_.lost_interpreters_told && !is_session_over();
  if (has_begun() && !outcome.ending.refusal && !call_->is_abandoned()) {
    context_.lost_interpreters_told = lost;
  }
}

}  // namespace sandboxd
