#pragma once

#include <vector>

#include "inside/init/cell_root.h"

// The root of a cell that holds a guest's runtime. It has nothing of the host but that and the guest's files.
namespace sandboxd {

// As CellRoot::enter().
Result<> enter_runtime_root(const RootShape& shape);
// For QEMU, which can write no file.
std::vector<PathGrant> runtime_grants();

}  // namespace sandboxd
