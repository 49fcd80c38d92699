#include "codec/text.h"

#include <utf8.h>

#include <array>
#include <bit>
#include <cstdio>
#include <ctime>
#include <iterator>
#include <tuple>

namespace sandboxd {
namespace {

bool continues_character(char byte) { return std::countl_one(static_cast<unsigned char>(byte)) == 1; }

bool is_control(char32_t character) {
  const bool reorders_text =
      (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
  return character < 0x20 || (character >= 0x7f && character < 0xa0) || reorders_text;
}

template <class... Values>
std::string formatted(const char* format, Values... values) {
  std::array<char, 64> text{};
  std::ignore = std::snprintf(text.data(), text.size(), format, values...);
  return text.data();
}

}  // namespace

bool is_utf8(std::string_view bytes) { return utf8::is_valid(bytes.begin(), bytes.end()); }

std::string_view without_partial_end(std::string_view bytes) {
  for (std::size_t back = 1; back <= 3 && back <= bytes.size(); ++back) {
    const char byte = bytes[bytes.size() - back];
    if (continues_character(byte)) continue;
    const auto length = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(byte)));
    return length > back && length <= 4 ? bytes.substr(0, bytes.size() - back) : bytes;
  }
  return bytes;
}

std::string_view without_partial_start(std::string_view bytes) {
  for (int dropped = 0; dropped < 3 && !bytes.empty() && continues_character(bytes.front()); ++dropped) {
    bytes.remove_prefix(1);
  }
  return bytes;
}

std::string printable(std::string_view bytes) {
  std::string text;
  for (const auto* at = bytes.begin(); at != bytes.end();) {
    const auto* const invalid = utf8::find_invalid(at, bytes.end());
    while (at != invalid) {
      const auto* const start = at;
      const char32_t character = utf8::unchecked::next(at);
      if (character == '\n') {
        text += "\\n";
      } else if (is_control(character)) {
        text += formatted("\\u%04x", static_cast<unsigned>(character));
      } else {
        text.append(start, at);
      }
    }
    if (at != bytes.end()) {
      text += formatted("\\x%02x", static_cast<unsigned>(static_cast<unsigned char>(*at++)));
    }
  }
  return text;
}

std::string in_quotes(std::string_view bytes) {
  constexpr std::size_t kLongest = 200;
  if (bytes.size() <= kLongest) return '"' + printable(bytes) + '"';
  return '"' + printable(without_partial_end(bytes.substr(0, kLongest))) + "...\"";
}

std::string number_text(double number) { return formatted("%.12g", number); }

std::string timestamp(std::chrono::system_clock::time_point time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t seconds = std::chrono::system_clock::to_time_t(whole);
  std::tm utc{};
  ::gmtime_r(&seconds, &utc);
  return formatted("%04d-%02d-%02dT%02d:%02d:%02d.%06ldZ", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday,
                   utc.tm_hour, utc.tm_min, utc.tm_sec, (time - whole) / std::chrono::microseconds(1));
}

}  // namespace sandboxd
