#pragma once

#include "contract/comparison.h"

namespace sandboxd {

// By value, as Python's == has it, except that true is not 1 and NaN equals itself. An object with a repeated
// key, or a real number too large for a double, equals nothing.
//
// The tolerance never lets one integer pass for another: two integers must be equal, and a real number must
// be within the tolerance of an expected integer absolutely, not relatively.
std::unique_ptr<Comparison> compare_as_json(std::string_view expected, std::optional<double> tolerance);
bool is_readable_json(std::string_view text);

}  // namespace sandboxd
