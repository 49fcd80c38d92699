#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace sandboxd {

// How much longer than the expected text a number may be written. This bounds what is kept of an output.
inline constexpr std::size_t kMaxExtraDigits = 4096;

// The nearest double to a number such as 12, +.5 or -1e-3. Nothing for nan, inf, hex or an overflow.
std::optional<double> plain_decimal(std::string_view text);
// Absolutely, or relative to `expected`.
bool is_within(double tolerance, double expected, double found);
// Nothing unless a double holds this very integer. `digits` has no leading zeros.
std::optional<double> as_exact_double(std::string_view digits);

}  // namespace sandboxd
