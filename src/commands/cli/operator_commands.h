#pragma once

#include <map>

#include "commands/cli/commands.h"

namespace sandboxd::cli {

// Each gives the exit code. A refusal by the daemon is thrown as a ClientError.

Result<int> make_key(const std::string& name, bool is_for_store);
Result<int> sign(const JobSource& job);

struct ApproveOptions {
  std::string id, allowed_sha256, reason, artifact_folder;
  bool denies = false, json = false;
};
Result<int> approve(const DaemonOptions& daemon, const ApproveOptions& options);

Result<int> list_policies(const DaemonOptions& daemon, bool json);
Result<int> show_policy(const DaemonOptions& daemon, const std::string& name, bool json);
Result<int> reload_daemon(const DaemonOptions& daemon, const std::string& reason);
// `paths` are policies, or folders of them.
Result<int> lint_policies(std::vector<std::string> paths, const std::string& config_file);

struct AuditOptions {
  std::map<std::string, std::string> filter;  // as typed; an empty value is for any
  std::vector<std::string> labels;            // NAME=VALUE
  std::string folder;                         // to read in place of the daemon's log
  std::size_t count = 20;
  bool follows = false, json = false;
};
Result<int> tail_audit(const DaemonOptions& daemon, const AuditOptions& options);
Result<int> query_audit(const DaemonOptions& daemon, const AuditOptions& options);
Result<int> show_timeline(const DaemonOptions& daemon, const AuditOptions& options);
Result<int> make_checkpoint(const DaemonOptions& daemon);

struct VerifyOptions {
  std::string folder = "/var/lib/sandboxd", head;
  std::vector<std::string> key_files;
  bool is_partial = false;
};
Result<int> verify_audit(const VerifyOptions& options);

Result<int> show_stats(const DaemonOptions& daemon, bool prometheus, bool json);

// Calls a method `admin.*`, and says what is then in force.
Result<int> call_admin_method(const DaemonOptions& daemon, const std::string& method,
                              const std::map<std::string, std::string>& params, bool for_all = false);
Result<int> show_switches(const DaemonOptions& daemon);
Result<int> export_evidence(const DaemonOptions& daemon, const AuditOptions& options,
                            const std::string& folder);

}  // namespace sandboxd::cli
