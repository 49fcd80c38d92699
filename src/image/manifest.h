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

inline constexpr std::size_t kMaxImageLayers = 256;

// From /etc/os-release.
struct Distribution {
  std::string id, version;
};

// Format version 1 is that of a flat image, and 2 that of a layered one.
struct Manifest {
  // Part of the digest.
  std::string python, interpreter, architecture;
  std::vector<Package> packages;
  std::string path;  // PATH, where it is not the usual one
  // Only a layered image has these, which are part of it too.
  ImageSettings settings;
  std::vector<std::string> layers, read_only_layers;  // their ids, lowest first
  Distribution distribution;
  std::string reference;  // in a registry, as full_reference() writes it
  // Not part of it.
  std::string name, digest, created;
  std::uint64_t size_bytes = 0;

  [[nodiscard]] bool is_layered() const { return !layers.empty(); }
  [[nodiscard]] std::vector<std::string> all_layers() const;

  static Result<Manifest> parse(std::string_view text);
  [[nodiscard]] Json to_json() const;
};

}  // namespace sandboxd
