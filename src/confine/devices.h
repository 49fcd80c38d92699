#pragma once

#include "base/sys/result.h"

namespace sandboxd {

// Fills the folder dev, in the working directory, with all that a cell has there.
Result<> make_devices();
Result<> make_device(const char* path, unsigned major, unsigned minor);

}  // namespace sandboxd
