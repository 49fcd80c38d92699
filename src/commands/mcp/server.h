#pragma once

#include "commands/common/daemon.h"
#include "commands/common/job_source.h"

namespace sandboxd::mcp {

struct Options {
  std::size_t text_bytes = 20'000;  // how much of a call's output the model gets
  std::size_t undo_calls = 5;       // how many calls can be undone, where the policy has snapshots
  std::string share_dir;            // where share_file saves; without one it attaches
  std::uint64_t share_mib = 1024;   // how much it saves there in all
};

// Speaks the Model Context Protocol on stdin and stdout, until stdin ends or a signal comes.
Result<int> serve(const cli::DaemonOptions& daemon, const cli::JobSource& job, const Options& options);

}  // namespace sandboxd::mcp
