#pragma once

#include <string>
#include <vector>

#include "contract/network.h"

namespace sandboxd {

// A Python package's name in its normal form: lower case, with single dashes.
std::string normal_name(std::string_view name);

// A pip requirement that is only a name, extras and versions: no URL, path, marker or option.
struct Requirement {
  std::string name;  // in the normal form
  std::string text;  // the same, and the rest without blanks

  // Sorted, without repeats.
  static Checked<std::vector<Requirement>> parse_all(const Field& field);
  auto operator<=>(const Requirement&) const = default;
};

// What the installer is to make of some requirements.
struct PackageForm {
  enum class Kind : std::uint8_t {
    layer,   // installed, to be mounted into a cell
    wheels,  // one archive, from which a session's own pip installs
  };

  Kind kind = Kind::layer;
  std::vector<std::string> pip_options;  // only with wheels, in the order given

  // Such as "wheels --pre". It is install.py's first argument, and a part of the key of stored wheels.
  [[nodiscard]] std::string text() const;
};

// What a session's pip asks of the installer: {"packages": [REQUIREMENT...], "options": [OPTION...]}.
struct PipRequest {
  std::vector<Requirement> packages;
  PackageForm form;

  static Checked<PipRequest> parse(std::string_view text);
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
