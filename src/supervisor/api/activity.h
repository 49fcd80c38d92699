#pragma once

#include "supervisor/jobs/jobs.h"

namespace sandboxd {

// The answer to daemon.top: the budget, and as much of the running and the waiting work as `caller` may see.
Json describe_activity(const Jobs& jobs, const Catalog& catalog, const Caller& caller);

}  // namespace sandboxd
