#pragma once

#include "base/codec/json.h"
#include "commands/cli/findings.h"
#include "sandboxd/client.h"

namespace sandboxd::cli {

// Tries each promise of the boundary with a small, bounded job, and notes what was seen. `policy` is as
// daemon.info lists it, and `base` has the fields that all those jobs share.
Result<> verify_boundary(Client& client, const Json& policy, Json base, Findings& findings);

}  // namespace sandboxd::cli
