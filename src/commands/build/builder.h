#pragma once

#include <string>
#include <vector>

#include "commands/common/daemon.h"

namespace sandboxd::build {

struct BuildOptions {
  std::string folder, dockerfile, name, target;
  std::string policy = "environment";
  std::vector<std::string> network;                   // HOST or HOST:PORT
  std::vector<std::string> bases, arguments, limits;  // each NAME=VALUE
  bool ignores_cache = false, skips_metadata = false, json = false;
};

// Runs a Dockerfile's steps, and gives the last snapshot the name. After Ctrl-C the error's code is EINTR.
Result<> build(const cli::DaemonOptions& daemon, const BuildOptions& options);

}  // namespace sandboxd::build
