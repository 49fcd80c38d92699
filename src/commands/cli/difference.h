#pragma once

#include <string>

#include "contract/comparison.h"

namespace sandboxd::cli {

struct WrongOutput {
  std::string_view expected, output;
  bool is_cut = false;  // `output` is only how it starts
  Compare how = Compare::lines;
  std::optional<double> tolerance;
};

// Where the two first differ, in a few words.
std::string first_difference(WrongOutput wrong);
// A short part of the text, in quotes and with every character visible.
std::string excerpt(std::string_view text, std::size_t start = 0);

}  // namespace sandboxd::cli
