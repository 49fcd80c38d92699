#pragma once

#include <memory>

#include "contract/catalog.h"

namespace sandboxd {

// A job with what its policy grants it.
struct Plan {
  Job job;
  std::shared_ptr<const ActivePolicy> policy;
  Limits limits;
  bool needs_new_interpreter = false;  // it sets a variable that only a starting interpreter reads

  [[nodiscard]] bool starts_fresh() const {
    return job.is_command || needs_new_interpreter || policy->rules.starts_fresh;
  }
  // The `contract` of a result.
  [[nodiscard]] Json contract(bool fresh) const;
};

// The only places that grant anything.
Checked<Plan> resolve(Job job, const Caller& caller, const Catalog& catalog);
// A call has its session's limits, but for wall_s.
Checked<Plan> resolve_call(Job call, const Plan& session);

}  // namespace sandboxd
