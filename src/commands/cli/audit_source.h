#pragma once

#include <functional>

#include "commands/cli/operator_commands.h"

namespace sandboxd::cli {

// Gives whether more are wanted. `line` is as the log has it, without its line break.
using TakeEvent = std::function<Result<bool>(const std::string& line)>;

// The `filter` of audit.subscribe. A time may also be a date, or a span back from now such as 2h.
Result<Json> filter_of(const AuditOptions& options);

// `params` are those of audit.subscribe. Gives the number of the log's last event, unless `take` stops them
// first.
Result<std::uint64_t> read_from_daemon(Client& client, const Json& params, const TakeEvent& take);
// From the options' folder, or else the daemon.
Result<> read_events(const DaemonOptions& daemon, const AuditOptions& options, const TakeEvent& take);

// An audit folder, or the state folder or evidence that holds one.
Result<Fd> open_audit_folder(const std::string& path);

}  // namespace sandboxd::cli
