#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "commands/common/job_file.h"

namespace sandboxd::cli {

// A job as a command line gives it.
struct JobSource {
  std::optional<std::string> code;
  std::vector<std::string> words;  // the file, unless there is `code`; then the script's arguments
  bool is_command = false;         // then the words are its argv
  std::string policy, input_file;
  std::vector<std::string> limits;   // NAME=VALUE
  std::vector<std::string> network;  // HOST or HOST:PORT
  std::vector<std::string> packages;
  std::vector<std::string> labels;  // NAME=VALUE
  std::string key_file;             // to sign it with
  std::int64_t valid_s = 3600;      // until its deadline, if it is signed and has none
  std::vector<std::string> volumes;
  std::optional<unsigned> gpus;
  bool installs = false;                           // of a session
  std::map<std::string, std::string> environment;  // the job's image, from, user, cwd and save_as
  bool takes_only_files = false;                   // of the snapshot that a session starts from
};

// The destinations that --network names. A host alone stands for its ports 80 and 443.
Result<std::vector<std::string>> parse_network(const std::vector<std::string>& hosts);

// The object for a repeated `option` that takes NAME=VALUE.
Result<Json> parse_settings(const char* option, const std::vector<std::string>& settings);

Result<LoadedJob> load_job(const JobSource& source);
// With the changes that the source's options ask for.
Result<LoadedJob> with_options(LoadedJob loaded, const JobSource& source);
// Makes it an envelope, if the source names a key.
Result<> sign_if_asked(LoadedJob& loaded, const JobSource& source);
// From a job file without code, if there is one.
Result<LoadedJob> load_session(const JobSource& source);

// Whether the snapshots of a session with this contract can have its variables and processes.
bool can_save_memory(const Json& contract);

}  // namespace sandboxd::cli
