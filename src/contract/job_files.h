#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "contract/field.h"

namespace sandboxd {

inline constexpr std::size_t kMaxFiles = 100'000;

// Content that the caller sends in pieces, once the job has a cell.
struct Upload {
  std::string name;  // the file's path as the job spelled it
  std::uint64_t size = 0;
  std::string sha256;  // if the job says what it must be
};

struct JobFile {
  enum class Kind : std::uint8_t { plain, program, link, folder };
  Kind kind{};
  std::string content;  // or a link's target
  std::optional<Upload> upload;

  [[nodiscard]] std::uint64_t size() const { return upload ? upload->size : content.size(); }
};

// By clean, relative path. Every parent is listed as a folder, and sorts before what it holds.
using JobFiles = std::map<std::string, JobFile>;

Checked<JobFiles> parse_files(const Field& field);
// `path` without "." and empty parts. Refused at `field` if it could leave the folder that it is relative to.
Checked<std::string> clean_path(const Field& field, std::string_view path, std::string_view folder);

}  // namespace sandboxd
