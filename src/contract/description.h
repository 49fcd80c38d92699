#pragma once

#include "contract/plan.h"

namespace sandboxd {

// Policies and plans as people read them.

// Its entry in daemon.info. It names no path of the host.
Json describe(const ActivePolicy& policy);
// The contract, and all else that the job would be held to. For job.check.
Json explain(const Plan& plan);
// What an approver is shown, as JSON text. If there is a `result`, that is what is to be released.
std::string approval_subject(const std::string& id, const Caller& caller, const Plan& plan,
                             const std::string& result);

}  // namespace sandboxd
