#pragma once

#include <optional>

#include "base/codec/json_fwd.h"
#include "commands/gateway_api/api_error.h"

namespace sandboxd::gateway::fusion {

// What a job of /run_code can ask of its policy. A daemon tells them. A fleet does not, so they start as a
// guess, which its refusals correct.
struct Terms {
  static constexpr double kUnbounded = 1e9;

  // `policy` is as daemon.info lists it.
  static Terms of(const Json& policy);
  // Nothing, unless `refusal` shows that a guess was wrong.
  [[nodiscard]] std::optional<Terms> corrected_by(const ApiError& refusal) const;

  bool is_guess = true;
  double max_wall_s = kUnbounded;
  // Where one is unset, the job leaves that limit to the policy.
  std::optional<double> max_output_kib = 16'384, max_stack_mib = kUnbounded;
  bool can_build = true, is_writable = false;
};

}  // namespace sandboxd::gateway::fusion
