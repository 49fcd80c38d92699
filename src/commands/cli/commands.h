#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands/common/batch_lines.h"
#include "commands/common/daemon.h"
#include "commands/common/job_source.h"
#include "commands/common/terminal.h"

// Each gives the exit code. A refusal by the daemon is thrown as a ClientError.
namespace sandboxd::cli {

struct RunOptions {
  JobSource job;
  std::string artifact_folder;
  bool json = false, detaches = false;
};
Result<int> run(const DaemonOptions& daemon, const RunOptions& options);
Result<int> check_job(const DaemonOptions& daemon, const RunOptions& options, bool is_strict);

struct JudgeOptions {
  std::string program, folder;
  JobSource job;  // its words are the command, unless the program is a Python script
  std::string compare, checker, build;
  std::optional<double> tolerance;
  bool stops_at_failure = false, json = false;
};
Result<int> judge(const DaemonOptions& daemon, const JudgeOptions& options);

Result<int> batch(const DaemonOptions& daemon, const BatchOptions& options);

struct StoredResultOptions {
  std::string id, artifact_folder;
  bool json = false;
};
Result<int> wait_for_job(const DaemonOptions& daemon, const StoredResultOptions& options);
Result<int> show_stored_result(const DaemonOptions& daemon, const StoredResultOptions& options);

Result<int> show_activity(const DaemonOptions& daemon, double interval_s, bool json);
Result<int> list_jobs(const DaemonOptions& daemon, bool all, bool json);
Result<int> cancel_jobs(const DaemonOptions& daemon, const std::vector<std::string>& ids);
Result<int> delete_jobs(const DaemonOptions& daemon, const std::vector<std::string>& ids);

struct SessionOptions {
  std::string id;
  JobSource job;  // what to open, the code to run, or the command
  std::string artifact_folder, working_folder, user;
  std::vector<std::string> variables;  // NAME=VALUE
  std::optional<double> wall_s;
  bool json = false;
};
Result<int> open_session(const DaemonOptions& daemon, const SessionOptions& options);
Result<int> run_in_session(const DaemonOptions& daemon, const SessionOptions& options);
Result<int> exec_in_session(const DaemonOptions& daemon, const SessionOptions& options);
Result<int> close_session(const DaemonOptions& daemon, const SessionOptions& options);
// `name` may be empty.
Result<int> snapshot_session(const DaemonOptions& daemon, const std::string& session, const std::string& name,
                             bool with_memory);
// These two take variables and processes only where there are any to be had.
Result<int> restore_session(const DaemonOptions& daemon, const std::string& session,
                            const std::string& snapshot, bool wants_memory);
Result<int> fork_session(const DaemonOptions& daemon, const std::string& session, std::size_t count,
                         bool wants_memory);
Result<int> list_sessions(const DaemonOptions& daemon, bool json);
// One of the two is ID:PATH.
Result<int> copy(const DaemonOptions& daemon, const std::string& source, const std::string& destination,
                 const std::string& user);
// `ports` is PORT or LOCAL:PORT.
Result<int> forward_port(const DaemonOptions& daemon, const std::string& session, const std::string& ports);
Result<int> shell(const DaemonOptions& daemon, const JobSource& job);
Result<int> enter_session(const DaemonOptions& daemon, const std::string& session, const std::string& user);

Result<int> list_snapshots(const DaemonOptions& daemon, bool json);
Result<int> remove_snapshots(const DaemonOptions& daemon, const std::vector<std::string>& snapshots);
// It is read in a session under `policy`, or else under its own.
Result<int> export_snapshot(const DaemonOptions& daemon, const std::string& snapshot, const std::string& file,
                            const std::string& policy);
Result<int> list_volumes(const DaemonOptions& daemon, bool json);
// The last two are for an admin.
Result<int> remove_volume(const DaemonOptions& daemon, const std::string& policy, const std::string& name,
                          std::optional<uid_t> owner, const std::string& owner_name);

struct DoctorOptions {
  std::string policy, image;
  bool verifies = false;
};
Result<int> doctor(DaemonOptions daemon, const DoctorOptions& options);

Result<int> build_images(const std::string& folder, const std::vector<std::string>& recipes);
struct ImportOptions {
  std::string source, name;  // a file, or a reference to pull
  std::uint64_t max_mib = 32'768;
  std::vector<std::string> readable;
  bool is_writable_only = false;
  // Of a pull.
  bool is_insecure = false;
  std::string auth_file;
};
Result<int> import_image(const std::string& folder, const ImportOptions& options);
Result<int> pull_image(const std::string& folder, const ImportOptions& options);
Result<int> prune_layers(const std::string& folder);
Result<int> export_image(const std::string& folder, const std::string& image, const std::string& file);
Result<int> print_lock(const std::string& folder, const std::string& image);
Result<int> print_bill(const std::string& folder, const std::string& image);
// Gives the scanner's exit code. Without a `scanner`, it is the first of those known that is installed.
Result<int> scan_image(const std::string& folder, const std::string& image, std::string scanner,
                       const std::vector<std::string>& options);
Result<int> list_images(const std::string& folder, bool json);
Result<int> inspect_image(const std::string& folder, const std::string& image);
Result<int> verify_images(const std::string& folder, const std::vector<std::string>& images);
Result<int> remove_images(const std::string& folder, const std::vector<std::string>& images);
Result<int> prepare_microvms(const std::string& folder, const std::vector<std::string>& names);

}  // namespace sandboxd::cli
