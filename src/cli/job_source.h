#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/json.h"

namespace sandboxd::cli {

// A job as a command line gives it.
struct JobSource {
  std::optional<std::string> code;
  std::vector<std::string> words;  // the file, unless there is `code`; then the script's arguments
  std::string policy, input_file;
  std::vector<std::string> limits;  // NAME=VALUE
};

struct LoadedJob {
  Json job;
  bool is_script = false;  // and not a job file
};

Result<LoadedJob> load_job(const JobSource& source);

}  // namespace sandboxd::cli
