#pragma once

namespace sandboxd::runner {

// Makes this process the parent of a job's cases. Returns only in a case, which then has its own streams and
// its own socket to the supervisor.
void serve_cases();

}  // namespace sandboxd::runner
