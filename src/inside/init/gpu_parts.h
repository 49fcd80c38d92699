#pragma once

#include <cstdint>

#include "base/sys/result.h"

// These work in the folder that is to be a cell's root. `gpus` has a bit for each that the cell is granted.
namespace sandboxd {

// The realm's /dev, with the nodes of those GPUs besides.
Result<> mount_cell_devices(std::uint64_t gpus);
// Once /.sandboxd and /sys are there.
Result<> mount_driver_files(std::uint64_t gpus);

}  // namespace sandboxd
