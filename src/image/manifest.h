#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "contract/image_settings.h"

namespace sandboxd {

struct Package {
  // The kind is "deb", "apk", "rpm", "conda", "wheel", or "other-wheel" for one that jobs do not import.
  std::string kind, name, version;
  // Where known, and not part of the digest: the hash of the package's file, conda's build, and a deb's
  // source.
  std::string sha256, build, source;

  bool operator==(const Package&) const = default;
};

Checked<std::vector<Package>> parse_packages(const Field& field);
Json packages_json(const std::vector<Package>& packages);
std::string host_architecture();

// Beside the manifest of an image that was built from a recipe.
inline constexpr const char* kLockFile = "lock.json";

struct Manifest {
  // Part of the digest.
  std::string python, interpreter, architecture;
  std::vector<Package> packages;
  std::string path;  // PATH, where it is not the usual one
  ImageSettings settings;
  // Not part of it.
  std::string name, digest, created;
  std::string reference;  // in a registry, as full_reference() writes it
  std::uint64_t size_bytes = 0;

  static Result<Manifest> parse(std::string_view text);
  [[nodiscard]] Json to_json() const;
};

}  // namespace sandboxd
