#include "contract/comparison_numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>

namespace sandboxd {

std::optional<double> plain_decimal(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc::invalid_argument || end != text.end()) return std::nullopt;
  // Unlike from_chars, strtod tells a number that is too small, and so 0, from one that is too large.
  if (error == std::errc::result_out_of_range) number = std::strtod(std::string(text).c_str(), nullptr);
  if (!std::isfinite(number)) return std::nullopt;
  return number;
}

bool is_within(double tolerance, double expected, double found) {
  const double difference = std::abs(found - expected);
  return std::isfinite(difference) && difference <= tolerance * std::max(1.0, std::abs(expected));
}

std::optional<double> as_exact_double(std::string_view digits) {
  const std::optional<double> number = plain_decimal(digits);
  if (!number) return std::nullopt;
  std::array<char, std::numeric_limits<double>::max_exponent10 + 2> written{};
  const char* end = std::to_chars(written.begin(), written.end(), *number, std::chars_format::fixed, 0).ptr;
  if (std::string_view(written.data(), end) != digits) return std::nullopt;
  return number;
}

}  // namespace sandboxd
