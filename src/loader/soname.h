#pragma once

#include <string>

#include "base/sys/fd.h"

namespace sandboxd::loader {

// The name by which programs ask for a shared library, or an empty one if it has none. Fails for any file
// that is not a 64-bit ELF one.
Result<std::string> read_soname(const Fd& library);

}  // namespace sandboxd::loader
