#pragma once

#include <string_view>

namespace sandboxd {

// An id is its kind, "_", and 32 hexadecimal digits. People may type only the first or last few of those.
inline constexpr std::size_t kIdDigits = 32, kMinShortIdDigits = 6;

inline std::string_view digits_of_id(std::string_view id) { return id.substr(id.find('_') + 1); }

inline bool is_short_id(std::string_view typed) {
  const std::string_view digits = digits_of_id(typed);
  const bool is_whole = typed.contains('_') && digits.size() >= kIdDigits;
  return !is_whole && digits.size() >= kMinShortIdDigits &&
         digits.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// `typed` must be a short id.
inline bool stands_for(std::string_view typed, std::string_view id) {
  return id.starts_with(typed) || digits_of_id(id).starts_with(typed) || id.ends_with(typed);
}

}  // namespace sandboxd
