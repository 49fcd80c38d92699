#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/job_file.h"

namespace sandboxd::cli {

// A job as a command line gives it.
struct JobSource {
  std::optional<std::string> code;
  std::vector<std::string> words;  // the file, unless there is `code`; then the script's arguments
  std::string policy, input_file;
  std::vector<std::string> limits;  // NAME=VALUE
};

Result<LoadedJob> load_job(const JobSource& source);
// From a job file without code, if there is one.
Result<LoadedJob> load_session(const JobSource& source);

}  // namespace sandboxd::cli
