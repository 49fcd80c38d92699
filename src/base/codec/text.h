#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace sandboxd {

bool is_utf8(std::string_view bytes);
// Drops a character that the end of `bytes` cuts in two.
std::string_view without_partial_end(std::string_view bytes);
// Drops a character that the start of `bytes` cuts in two.
std::string_view without_partial_start(std::string_view bytes);

// Valid UTF-8 with control characters escaped, so that it stays text on a terminal or in a log.
std::string printable(std::string_view bytes);
// As printable(), but also escapes the characters that take no room, for text that a person must judge.
std::string all_visible(std::string_view bytes);
// Printable, in double quotes, and shortened if long: a user's text inside a message.
std::string in_quotes(std::string_view bytes);
// Without trailing zeros: 30, 0.5.
std::string number_text(double number);

using Moment = std::chrono::sys_time<std::chrono::microseconds>;
inline Moment moment_now() { return std::chrono::floor<Moment::duration>(std::chrono::system_clock::now()); }
// RFC 3339 in UTC, to the microsecond.
std::string timestamp(Moment time = moment_now());
std::optional<Moment> parse_timestamp(const std::string& text);

// Without the blanks and line ends around it.
std::string_view trimmed(std::string_view text);

}  // namespace sandboxd
