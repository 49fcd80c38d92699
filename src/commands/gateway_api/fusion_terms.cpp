#include "commands/gateway_api/fusion_terms.h"

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "contract/field.h"

namespace sandboxd::gateway::fusion {

Terms Terms::of(const Json& policy) {
  const Field root(policy, "the policy");
  const auto ceiling = [&](const char* name) {
    const Checked<double> value = root["max_limits"][name].number(0, kUnbounded);
    return value ? std::optional(*value) : std::nullopt;
  };
  const auto allows = [&](const char* name) { return root["allow"][name].flag(true).value_or(true); };
  if (!root["max_limits"]) return {};
  constexpr std::size_t kMaxResultKib = kMaxMessageBytes / kKiB;
  // Daemons learnt of stack_mib and of cases together.
  return {.is_guess = false,
          .max_wall_s = ceiling("wall_s").value_or(kUnbounded),
          .max_output_kib = std::min<double>(ceiling("output_kib").value_or(0), kMaxResultKib),
          .max_stack_mib = ceiling("stack_mib"),
          .can_build = ceiling("stack_mib") && allows("subprocess") && allows("native_code"),
          .is_writable = root["filesystem"].text().value_or("") == "writable"};
}

std::optional<Terms> Terms::corrected_by(const ApiError& refusal) const {
  constexpr double kShippedMaxWallS = 3600;
  const std::string& field = refusal.field;
  Terms next = *this;
  if (field == "/limits/output_kib" && max_output_kib) {
    next.max_output_kib.reset();
  } else if (field == "/limits/stack_mib" && max_stack_mib) {
    next.max_stack_mib.reset();
  } else if ((field == "/limits/wall_s" || field == "/grading/total_s") && max_wall_s > kShippedMaxWallS) {
    next.max_wall_s = kShippedMaxWallS;
  } else if ((field == "/cases" || field == "/grading") && can_build) {
    next.can_build = false;
  } else {
    return std::nullopt;
  }
  return next;
}

}  // namespace sandboxd::gateway::fusion
