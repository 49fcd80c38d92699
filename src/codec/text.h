#pragma once

#include <chrono>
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
// Printable, in double quotes, and shortened if long: a user's text inside a message.
std::string in_quotes(std::string_view bytes);
// Without trailing zeros: 30, 0.5.
std::string number_text(double number);
// RFC 3339 in UTC, to the microsecond.
std::string timestamp(std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

}  // namespace sandboxd
