#pragma once

#include <string>
#include <vector>

#include "contract/outcome.h"
#include "supervisor/store.h"

namespace sandboxd {

struct ArtifactOrder {
  std::vector<std::string> globs;
  std::uint64_t limit_bytes = 0;
  std::uint64_t store_room = 0;
  bool stores_inline_too = false;
};

struct Collected {
  std::vector<Artifact> artifacts;
  std::vector<Skipped> skipped;
  bool is_over_limit = false;
};

// Safe to use as a relative path, and to show.
bool is_plain_path(const std::string& path);

// Asks a cell's init for the job's outputs, and trusts nothing in its answer. They stay in memory while all
// fit inline, and otherwise go to `folder` a piece at a time. It blocks, so it belongs on a worker thread.
Result<Collected> collect_artifacts(int init, const ArtifactOrder& order, const JobFolder& folder);

}  // namespace sandboxd
