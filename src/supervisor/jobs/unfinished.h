#pragma once

#include "contract/outcome.h"
#include "supervisor/store/store.h"

// What becomes of the submitted jobs that an earlier daemon left.
namespace sandboxd {

struct ReadBack {
  Job job;
  std::uint64_t request_bytes = 0;
};

// A signature is checked again. This blocks.
Checked<ReadBack> read_back(const Unfinished& left, const Store& store, const Keyring& keys);

// For a job that the store or the audit log does not have as waiting to run.
Ending ending_of_lost(const Unfinished& left, bool had_request);
// For a job that this daemon refuses to run.
Ending ending_of_refused(const Refusal& refusal);

void store_result_of(const Unfinished& left, const Outcome& outcome, Store& store);

}  // namespace sandboxd
