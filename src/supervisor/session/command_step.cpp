#include "supervisor/session/command_step.h"

#include <ranges>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::uint64_t kQuietOutputBytes = 64 * kKiB;

std::uint64_t max_output_bytes(const Plan& plan) { return 2 * plan.limits.whole(Limit::output_kib) * kKiB; }

}  // namespace

std::uint64_t CommandStep::first_output_bytes(const Plan& plan, const SessionCall& details) {
  return details.kind == SessionCall::Kind::exec ? max_output_bytes(plan) : kQuietOutputBytes;
}

CommandStep::CommandStep(StepContext& context, const std::shared_ptr<Call>& call, std::uint64_t number,
                         Plan plan, SessionCall details)
    : RunStep(context, call, details.kind == SessionCall::Kind::exec ? Lane::exec : Lane::process, number,
              std::move(plan), details.streams),
      folder_(std::move(details.folder)),
      terminal_size_(details.terminal) {}

void CommandStep::advance() {
  if (has_begun()) return;
  const Job& job = plan().job;
  const bool is_exec = lane() == Lane::exec;
  const auto names = std::views::keys(job.variables);
  Json facts{{"env", std::vector<std::string>(names.begin(), names.end())}};
  if (!job.user.empty()) facts["user"] = job.user;
  if (is_exec) {
    facts["stdin_bytes"] = job.uploads_input ? Json() : Json(job.input.size());
  } else {
    facts["pty"] = terminal_size_.has_value();
  }
  Run::Events events = is_exec ? streaming_events() : background_events();
  events.wants_upload = [this](const auto&) {
    call_->notify("job.upload", {{"id", process_id()}, {"path", nullptr}});
  };
  begin(is_exec ? "session.exec" : "process.start", facts,
        {.kind = ProcessOrder::Kind::command, .folder = folder_, .terminal = terminal_size_},
        std::move(events));
}

Run::Events CommandStep::background_events() {
  const auto on_ready = [this] {
    if (run()->is_stopped()) return;
    run()->lift_time_limits();
    go_to_background();
  };
  const auto on_output = [this](Stream stream, std::string_view bytes) {
    go_to_background();  // output may overtake the word that it has been executed
    printed_bytes_ += bytes.size();
    if (call_->is_abandoned()) return;
    call_->notify("process.output",
                  {{"process", process_id()}, {"stream", name_of(stream)}, {"content", to_content(bytes)}});
  };
  return {.ready = on_ready, .output = on_output, .has_room = [this] { return has_room(); }};
}

void CommandStep::go_to_background() {
  if (std::exchange(is_in_background_, true)) return;
  std::erase(result()->waiters, call_);
  call_->answer({{"process", process_id()}});
  context_.changed();
}

bool CommandStep::may_keep_more() {
  if (printed_bytes_ < kQuietOutputBytes || all_output_) return true;
  if (auto held = context_.hold_bytes(max_output_bytes(plan()))) all_output_ = std::move(*held);
  return all_output_.has_value();
}

// A process prints no faster than its caller reads, and slowly if that has gone.
bool CommandStep::has_room() {
  if (!may_keep_more() || call_->is_abandoned()) {
    if (!unread_timer_.pending()) {
      unread_timer_.after(std::chrono::milliseconds(10), [this] { resume_output(); });
    }
    return false;
  }
  if (call_->unsent_bytes() == 0) return true;
  if (!std::exchange(awaits_caller_, true)) call_->when_drained(lifetime_.guard([this] { resume_output(); }));
  return false;
}

void CommandStep::resume_output() {
  awaits_caller_ = false;
  if (!may_keep_more()) {
    return unread_timer_.after(std::chrono::milliseconds(100), [this] { resume_output(); });
  }
  if (run() != nullptr) run()->process().resume_output();
}

Checked<> CommandStep::resize(TerminalSize size) {
  if (!terminal_size_) {
    return refuse(Cause::invalid_field, "this process was started without a pty", "/process");
  }
  run()->process().resize(size);
  return {};
}

// One that could not start is a process too, whose result says why.
void CommandStep::complete(Outcome& outcome) {
  if (lane() == Lane::process && !outcome.ending.refusal) go_to_background();
}

}  // namespace sandboxd
