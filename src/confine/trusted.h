#pragma once

#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

// Fails unless the file belongs to root, and nobody else can write it. For whatever root acts on.
Result<> check_trusted(int file, const std::string& path);
// A secret must also be one that only its owner can read.
Result<std::string> read_trusted(const Fd& file, const std::string& path, bool is_secret = false);

}  // namespace sandboxd
