#pragma once

#include "commands/common/daemon.h"
#include "commands/common/job_source.h"

namespace sandboxd::mcp {

struct Options {
  std::size_t text_bytes = 20'000;  // how much of a call's output the model gets
  std::size_t undo_calls = 5;       // how many calls can be undone, where the policy has snapshots
};

// Speaks the Model Context Protocol on stdin and stdout, until stdin ends or a signal comes.
Result<int> serve(const cli::DaemonOptions& daemon, const cli::JobSource& job, const Options& options);

}  // namespace sandboxd::mcp
