#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sys/result.h"

// Names such as cc, c++ and libblas.so.3 are links that a package's script makes with update-alternatives.
// No script is run, so they are read off its text. One whose paths the script computes stays missing.
namespace sandboxd {

struct Alternative {
  std::string link, target;
  std::uint64_t priority = 0;
};

Result<std::vector<Alternative>> alternatives_of(const std::string& deb);
// Each name that is still free goes to its target of the highest priority that exists.
Result<> link_alternatives(std::vector<Alternative> alternatives, const std::string& root);

}  // namespace sandboxd
