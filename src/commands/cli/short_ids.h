#pragma once

#include "commands/cli/operator_commands.h"

namespace sandboxd::cli {

// A job may also be a session. An approval is a job that waits for one.
enum class IdKind : std::uint8_t { job, session, approval, snapshot };

// The one id that `typed` is short for. Anything else comes back as it is, but one that fits several ids is
// an error.
Result<std::string> whole_id(const DaemonOptions& daemon, IdKind kind, const std::string& typed);
// The same for the filter's job, among all that the audit log has.
Result<std::string> whole_id_in_log(const DaemonOptions& daemon, const AuditOptions& options);

}  // namespace sandboxd::cli
