#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "contract/field.h"

namespace sandboxd {

struct JobFile {
  enum class Kind : std::uint8_t { plain, program, link, folder };
  Kind kind{};
  std::string content;  // or a link's target
};

// By clean, relative path. Every parent is listed as a folder, and sorts before what it holds.
using JobFiles = std::map<std::string, JobFile>;

Checked<JobFiles> parse_files(const Field& field);
// `path` without "." and empty parts. Refused at `field` if it could leave the folder that it is relative to.
Checked<std::string> clean_path(const Field& field, std::string_view path, std::string_view folder);

}  // namespace sandboxd
