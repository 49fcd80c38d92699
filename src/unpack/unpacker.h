#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/sys/result.h"

namespace sandboxd {

// The entries that had something which an image cannot keep.
struct Loss {
  std::uint64_t count = 0;
  std::string example;
};

struct Unpacked {
  std::uint64_t room = 0;              // the bytes of disk that are left
  std::map<std::string, Loss> losses;  // by what was lost
};

enum class ArchiveKind : std::uint8_t {
  plain,
  layer,     // of an OCI image: its whiteouts remove what earlier layers made
  exported,  // a layer in overlayfs's format, whose whiteouts and opaque folders are kept
};

// Into the root, of which the caller must be root. Makes only folders, links and regular files, with their
// owners, modes and times.
Result<Unpacked> unpack(int archive, std::uint64_t room, ArchiveKind kind);

}  // namespace sandboxd
