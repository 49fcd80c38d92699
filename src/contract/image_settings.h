#pragma once

#include <map>
#include <string>
#include <vector>

#include "contract/field.h"

namespace sandboxd {

using Variables = std::map<std::string, std::string>;

// What a Dockerfile says of an image or snapshot, besides its files. Each may be empty.
struct ImageSettings {
  // The defaults of a job on a writable filesystem.
  Variables variables;
  std::string user, folder;
  // These are only kept.
  std::vector<std::string> command, entrypoint, shell;

  // Absent gives none.
  static Checked<ImageSettings> parse(const Field& field);
  [[nodiscard]] Json to_json() const;

  bool operator==(const ImageSettings&) const = default;
};

// "USER" or "USER:GROUP", each a name or a number.
Checked<std::string> parse_user(const Field& field);

// An image's name in a registry, with all that Docker lets a user leave out: "python" becomes
// "docker.io/library/python:latest".
std::string full_reference(std::string_view reference);

}  // namespace sandboxd
