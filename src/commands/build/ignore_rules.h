#pragma once

#include <string>
#include <vector>

#include "inside/copier/selection.h"

namespace sandboxd::build {

// A .dockerignore file. The last rule that matches a path, or a folder above it, decides.
class IgnoreRules {
 public:
  // A message starts with the line.
  static Result<IgnoreRules> parse(std::string_view text);

  [[nodiscard]] copier::Visibility visibility_of(const std::string& path) const;

 private:
  struct Rule {
    std::vector<std::string> parts;
    bool is_exception = false;
  };

  std::vector<Rule> rules_;
};

}  // namespace sandboxd::build
