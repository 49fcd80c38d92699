#pragma once

#include <cstdint>
#include <string>

#include "base/sys/fd.h"
#include "image/manifest.h"

namespace sandboxd {

struct Measure {
  std::string digest;
  std::uint64_t size_bytes = 0;
};

// Of a flat image. Covers the manifest's facts, and the path, type, mode, owner and content of every file.
// Not their times.
Result<Measure> measure_image(const std::string& root, const Manifest& manifest);

// Covers the same of a layer's files, and also their times, hard links, whiteouts and opaque folders.
Result<std::string> layer_id(const std::string& folder);
// Covers the manifest's facts, and the ids of the layers.
std::string layered_digest(const Manifest& manifest);

Result<std::string> sha256_of_file(const Fd& file);

}  // namespace sandboxd
