#pragma once

#include "supervisor/cell/cell.h"

namespace sandboxd {

// Asks a cell's init for the job's outputs. It blocks, so it belongs on a worker thread.
Result<> read_outputs(int init, const std::string& folder, const CollectOrder& order);

}  // namespace sandboxd
