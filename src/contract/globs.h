#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>

namespace sandboxd {

template <class Globs>
bool matches_any(const Globs& globs, const std::string& name) {
  return std::ranges::any_of(
      globs, [&](const std::string& glob) { return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace sandboxd
