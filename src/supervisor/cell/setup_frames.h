#pragma once

#include <string>

#include "base/loop/outflow.h"
#include "base/sys/files.h"
#include "contract/plan.h"
#include "wire/frames.h"

// How a plan is told to the runner, which is the same in every kind of cell.
namespace sandboxd {

inline std::string variable_frames(const Variables& variables) {
  std::string frames;
  for (const auto& [name, value] : variables) {
    frames += wire::frame(wire::Frame::variable, name + "=" + value);
  }
  return frames;
}

// What a writable cell has from its image and policy. A read-only one has inherited that.
inline std::string default_frames(const Plan& plan) {
  if (!plan.environment) return {};
  const Environment& environment = *plan.environment;
  return variable_frames(environment.variables) + wire::frame(wire::Frame::user, environment.user) +
         wire::frame(wire::Frame::working_folder, environment.folder);
}

// The parts of a session's command, or of an interpreter, that say as whom it runs and where.
inline std::string user_and_folder_frames(const Plan& plan, const std::string& folder) {
  if (!plan.environment) {
    return wire::frame(wire::Frame::folder, folder.starts_with('/') ? folder : "/workspace/" + folder);
  }
  return (plan.user().empty() ? "" : wire::frame(wire::Frame::user, plan.user())) +
         wire::frame(wire::Frame::folder, plan.environment->absolute(folder));
}

inline std::string environment_frames(const Plan& plan) {
  // A case's output counts only if it ends well, so it can be buffered.
  std::string frames = plan.job.grading ? variable_frames({{"PYTHONUNBUFFERED", ""}}) : "";
  frames += variable_frames(plan.job.variables) + variable_frames(plan.gpu_variables());
  if (plan.layer) frames += wire::frame(wire::Frame::packages);
  if (plan.job.installs) frames += wire::frame(wire::Frame::installs);
  const std::uint64_t stack_mib = plan.limits.whole(Limit::stack_mib);
  if (plan.environment || stack_mib != Limits::defaults().whole(Limit::stack_mib)) {
    frames += wire::frame(wire::Frame::stack, std::to_string(stack_mib));
  }
  return frames;
}

inline std::string argument_frames(const Plan& plan) {
  std::string frames;
  for (const std::string& argument : plan.job.arguments) {
    frames += wire::frame(wire::Frame::argument, argument);
  }
  return frames;
}

// It borrows from the plan.
inline void add_input_file(const Plan& plan, Outflow& frames) {
  if (!plan.has_input_file()) return;
  const auto kind = plan.policy->rules.allow.native_code ? wire::Frame::input : wire::Frame::input_on_disk;
  frames.add(wire::frame(kind, std::to_string(plan.input().size())));
  frames.borrow(plan.input());
}

// The last one, which has the runner begin.
inline std::string start_frame(const Plan& plan, bool is_afresh) {
  using wire::Frame;
  Frame kind = is_afresh ? Frame::run_code_afresh : Frame::run_code;
  if (plan.job.is_session()) kind = is_afresh ? Frame::open_session_afresh : Frame::open_session;
  if (plan.job.is_command) kind = Frame::run_command;
  if (plan.job.grading) {
    kind = is_afresh || plan.job.is_command ? Frame::open_cases_afresh : Frame::open_cases;
  }
  if (plan.job.role == Job::Role::test_calls) kind = Frame::take_calls;
  return wire::frame(kind, std::to_string(plan.limits.whole(Limit::output_kib) * kKiB));
}

}  // namespace sandboxd
