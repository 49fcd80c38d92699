#pragma once

#include <cstdint>
#include <string>

#include "base/sys/result.h"

// A layer is a folder in overlayfs's format.
namespace sandboxd {

// Makes a layer of a folder that the unpacker has written, without trusting that: what is left has owners up
// to 65535, no device, and no attribute but the one of an opaque folder.
Result<> seal_layer(const std::string& folder);
bool is_opaque(int folder);
// The size of the layer's regular files, each counted once.
Result<std::uint64_t> layer_bytes(const std::string& folder);

}  // namespace sandboxd
