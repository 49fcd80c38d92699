#include "supervisor/host/plan_specs.h"

#include "supervisor/cell/setup_frames.h"

namespace sandboxd {
namespace {

void add_code(const ProcessOrder& order, Outflow& frames) {
  std::string heading = std::to_string(order.call_number);
  for (const std::string& tool : order.tools) heading += " " + tool;
  heading += '\0';
  const std::string& source = order.plan->job.input;
  frames.add(wire::frame_header(wire::Frame::code, heading.size() + source.size()) + heading);
  frames.borrow(source);
}

}  // namespace

CellSpec spec_of(const Plan& plan, const Variables& gate_variables) {
  const Job& job = plan.job;
  CellSpec spec{.is_session = job.is_session(),
                .has_cases = job.grading != nullptr,
                .is_writable = plan.environment != nullptr,
                .has_packages = plan.layer != nullptr,
                .has_gate = plan.has_gate(),
                .may_fork = plan.policy->rules.allow.subprocess,
                .keeps_files = !job.outputs.empty() || !job.save_as.empty() || !job.volumes.empty(),
                .needs_new_interpreter = plan.needs_new_interpreter,
                .memory_mib = plan.limits.whole(Limit::memory_mib),
                .processes = plan.limits.whole(Limit::processes),
                .background_bytes = std::min(plan.limits.whole(Limit::output_kib), std::uint64_t{16}) * kKiB};
  if (plan.environment) {
    spec.user = plan.environment->user;
    spec.folder = plan.environment->folder;
  }
  if (!spec.is_session && !spec.has_cases) return spec;
  spec.restart_frames = default_frames(plan) + variable_frames(gate_variables) + environment_frames(plan);
  spec.start_warm = start_frame(plan, false);
  spec.start_afresh = start_frame(plan, true);
  spec.interpreter_parts = user_and_folder_frames(plan, ".");
  return spec;
}

ProcessSpec spec_of(const ProcessOrder& order, const std::string& gate_frames) {
  const Plan& plan = *order.plan;
  ProcessSpec spec{.kind = order.kind,
                   .is_command = plan.job.is_command,
                   .starts_fresh = plan.starts_fresh(),
                   .has_input_file = plan.has_input_file(),
                   .uploads_input = plan.job.uploads_input,
                   .has_terminal = order.terminal.has_value(),
                   .terminal = order.terminal.value_or(TerminalSize{}),
                   .port = order.port};
  switch (order.kind) {
    case ProcessOrder::Kind::first: spec.setup.add(default_frames(plan) + gate_frames); break;
    case ProcessOrder::Kind::code: add_code(order, spec.setup); break;
    case ProcessOrder::Kind::command:
      spec.user = plan.user();
      spec.folder = plan.environment && order.folder == "." ? plan.environment->folder : order.folder;
      spec.setup.add(variable_frames(plan.job.variables) + argument_frames(plan) +
                     user_and_folder_frames(plan, order.folder));
      break;
    case ProcessOrder::Kind::test:
      spec.setup.add(argument_frames(plan));
      add_input_file(plan, spec.setup);
      spec.setup.add(start_frame(plan, false));
      break;
    case ProcessOrder::Kind::connection: break;
  }
  return spec;
}

}  // namespace sandboxd
