#pragma once

#include <string>
#include <vector>

#include "contract/network.h"

namespace sandboxd {

// Of a Python package: lower case, with single dashes.
std::string normal_name(std::string_view name);

// A pip requirement that is only a name, extras and versions: no URL, path, marker or option.
struct Requirement {
  std::string name;  // in the normal form
  std::string text;  // the same, and the rest without blanks

  // Sorted, without repeats.
  static Checked<std::vector<Requirement>> parse_all(const Field& field);
  auto operator<=>(const Requirement&) const = default;
};

// A policy's `packages`.
struct PackageRules {
  std::vector<std::string> allow;  // globs of names
  std::string index, wheels;
  Destinations hosts;  // all that the installer may reach
  std::uint64_t max_mib = 0;

  static Checked<PackageRules> parse(const Field& field);
  // The policy of the cells that install them, for the image `digest`.
  [[nodiscard]] std::string installer_policy(const std::string& digest) const;
};

// After a policy's name, that of its installer. No file can have it.
inline constexpr std::string_view kInstallerSuffix = "/installer";

}  // namespace sandboxd
