#pragma once

#include "clients/cpp/upload.h"
#include "commands/build/planner.h"

// The daemon's calls, as a build uses them. A refusal is thrown as a ClientError.
namespace sandboxd::build {

// By id or name.
std::optional<Base> find_snapshot(Client& client, const std::string& name);
// An image that the policy allows, or else a snapshot.
Result<Base> find_base(Client& client, const std::string& policy, const std::string& reference);
// Says nothing if it fails, since what a build leaves behind expires.
void drop_snapshot(Client& client, const std::string& name);

// Gives the id of the snapshot that the job saves, if it succeeds. Its output goes to stderr. After Ctrl-C
// the error's code is EINTR.
Result<std::string> run_step_job(Client& client, const Json& job, Uploader::Open open_input);

// A tar archive of `sources` in a session of `job`. It is kept in a file without a name, so that the session
// has ended before the job that takes the archive needs a cell.
Result<Fd> fetch_archive(Client& client, const Json& job, const std::vector<std::string>& sources);

}  // namespace sandboxd::build
