#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codec/json_fwd.h"
#include "sys/result.h"

namespace sandboxd {

struct Package {
  std::string kind, name, version;  // the kind is "deb" or "wheel"
};

struct Manifest {
  // Part of the digest.
  std::string python, interpreter, architecture;
  std::vector<Package> packages;
  // Not part of it.
  std::string name, digest, created;
  std::uint64_t size_bytes = 0;

  static Result<Manifest> parse(std::string_view text);
  [[nodiscard]] Json to_json() const;
};

}  // namespace sandboxd
