#include "base/codec/text.h"

#include <utf8.h>

#include <algorithm>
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

bool is_unseen(char32_t character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 15> kRanges{{{0xad, 0xad},
                                                                   {0x34f, 0x34f},
                                                                   {0x61c, 0x61c},
                                                                   {0x115f, 0x1160},
                                                                   {0x17b4, 0x17b5},
                                                                   {0x180b, 0x180f},
                                                                   {0x200b, 0x200f},
                                                                   {0x2028, 0x2029},
                                                                   {0x2060, 0x206f},
                                                                   {0x3164, 0x3164},
                                                                   {0xfe00, 0xfe0f},
                                                                   {0xfeff, 0xfeff},
                                                                   {0xffa0, 0xffa0},
                                                                   {0x1d173, 0x1d17a},
                                                                   {0xe0000, 0xe0fff}}};
  return is_control(character) || std::ranges::any_of(kRanges, [&](const auto& range) {
           return character >= range.first && character <= range.second;
         });
}

template <class... Values>
std::string formatted(const char* format, Values... values) {
  std::array<char, 64> text{};
  std::ignore = std::snprintf(text.data(), text.size(), format, values...);
  return text.data();
}

std::string escaped(std::string_view bytes, bool (*needs_escape)(char32_t)) {
  std::string text;
  for (const auto* at = bytes.begin(); at != bytes.end();) {
    const auto* const invalid = utf8::find_invalid(at, bytes.end());
    while (at != invalid) {
      const auto* const start = at;
      const char32_t character = utf8::unchecked::next(at);
      if (character == '\n') {
        text += "\\n";
      } else if (needs_escape(character)) {
        text += formatted(character > 0xffff ? "\\U%08x" : "\\u%04x", static_cast<unsigned>(character));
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

std::string printable(std::string_view bytes) { return escaped(bytes, is_control); }

std::string all_visible(std::string_view bytes) { return escaped(bytes, is_unseen); }

std::string in_quotes(std::string_view bytes) {
  constexpr std::size_t kMaxQuoted = 200;
  if (bytes.size() <= kMaxQuoted) return '"' + printable(bytes) + '"';
  return '"' + printable(without_partial_end(bytes.substr(0, kMaxQuoted))) + "...\"";
}

std::string number_text(double number) { return formatted("%.12g", number); }

std::string timestamp(Moment time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t seconds = whole.time_since_epoch().count();
  std::tm utc{};
  ::gmtime_r(&seconds, &utc);
  return formatted("%04d-%02d-%02dT%02d:%02d:%02d.%06ldZ", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday,
                   utc.tm_hour, utc.tm_min, utc.tm_sec, (time - whole) / std::chrono::microseconds(1));
}

std::optional<Moment> parse_timestamp(const std::string& text) {
  using namespace std::chrono;
  constexpr std::size_t kWholeSize = sizeof "2000-01-01T00:00:00" - 1;
  if (text.size() <= kWholeSize || !std::string_view("Tt ").contains(text[10])) return std::nullopt;
  std::tm fields{};
  const std::string whole = text.substr(0, 10) + 'T' + text.substr(11, 8);
  if (::strptime(whole.c_str(), "%Y-%m-%dT%H:%M:%S", &fields) != whole.c_str() + kWholeSize) {
    return std::nullopt;
  }
  const year_month_day date = year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
  if (!date.ok()) return std::nullopt;
  Moment moment{seconds(::timegm(&fields))};

  std::size_t zone = kWholeSize;
  if (text[zone] == '.') {
    zone = text.find_first_not_of("0123456789", kWholeSize + 1);
    if (zone == kWholeSize + 1 || zone == std::string::npos) return std::nullopt;
    moment +=
        microseconds(std::stol((text.substr(kWholeSize + 1, zone - kWholeSize - 1) + "00000").substr(0, 6)));
  }
  const std::string offset = text.substr(zone) == "z" ? "Z" : text.substr(zone);
  if (::strptime(offset.c_str(), "%z", &fields) != offset.c_str() + offset.size()) return std::nullopt;
  return moment - seconds(fields.tm_gmtoff);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n\v\f";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace sandboxd
