#include "contract/comparison_json_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

namespace sandboxd {
namespace {

// A lone surrogate is kept as this byte, which UTF-8 never has, and two more.
constexpr char kSurrogateMark = '\xff';

bool is_decimal_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_part_of_literal(char byte) {
  return is_decimal_digit(byte) || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         byte == '-' || byte == '+' || byte == '.';
}

bool is_plain_in_string(char byte) {
  return static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\' && byte != kSurrogateMark;
}

bool skip_digits(std::string_view& text) {
  const std::size_t before = text.size();
  text = {std::ranges::find_if_not(text, [](char byte) { return is_decimal_digit(byte); }), text.end()};
  return text.size() < before;
}

bool skip_either(std::string_view& text, char one, char other) {
  if (!text.starts_with(one) && !text.starts_with(other)) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<JsonReader::Kind> kind_of_number(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  if (text.starts_with('0')) {
    text.remove_prefix(1);
  } else if (!skip_digits(text)) {
    return std::nullopt;
  }
  if (text.empty()) return JsonReader::Kind::integer;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    if (!skip_digits(text)) return std::nullopt;
  }
  if (skip_either(text, 'e', 'E')) {
    skip_either(text, '+', '-');
    if (!skip_digits(text)) return std::nullopt;
  }
  if (!text.empty()) return std::nullopt;
  return JsonReader::Kind::real;
}

void append_code_point(std::string& text, std::uint32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  constexpr std::array<std::uint32_t, 4> kLeads{0, 0xc0, 0xe0, 0xf0};
  unsigned following = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text += static_cast<char>(kLeads.at(following) | (code >> (6 * following)));
  while (following-- > 0) text += static_cast<char>(0x80U | ((code >> (6 * following)) & 0x3fU));
}

}  // namespace

void JsonReader::add(std::string_view piece) {
  while (!has_failed_ && !piece.empty()) {
    const std::size_t plain = plain_bytes(piece.substr(0, max_text_bytes_ - text_.size() + 1));
    if (plain > 0) {
      text_ += piece.substr(0, plain);
      high_surrogate_ = 0;
    }
    has_failed_ = (plain == 0 && !take(piece.front())) || text_.size() > max_text_bytes_;
    piece.remove_prefix(std::max<std::size_t>(plain, 1));
  }
}

// How many of the first bytes only make the open string or literal longer. Most bytes of a large answer do.
std::size_t JsonReader::plain_bytes(std::string_view piece) const {
  const auto count_while = [&](auto is_plain) {
    return static_cast<std::size_t>(std::ranges::find_if_not(piece, is_plain) - piece.begin());
  };
  if (inside_ == Inside::literal) return count_while([](char byte) { return is_part_of_literal(byte); });
  if (inside_ == Inside::string) return count_while([](char byte) { return is_plain_in_string(byte); });
  return 0;
}

bool JsonReader::finish() {
  add(" ");
  return !has_failed_ && next_ == Next::end;
}

// For a byte that is not plain.
bool JsonReader::take(char byte) {
  switch (inside_) {
    case Inside::nothing: return take_between_tokens(byte);
    case Inside::literal: return end_literal() && take_between_tokens(byte);
    case Inside::string: return take_in_string(byte);
    case Inside::escape: return take_escaped(byte);
    case Inside::hex: return take_hex(byte);
  }
  std::unreachable();
}

bool JsonReader::take_between_tokens(char byte) {
  switch (byte) {
    case ' ':
    case '\t':
    case '\r':
    case '\n': return true;
    case '[': return open(Kind::array);
    case '{': return open(Kind::object);
    case ']': return close(Kind::array);
    case '}': return close(Kind::object);
    case ':': return std::exchange(next_, Next::value) == Next::colon;
    case ',':
      if (next_ != Next::comma_or_close) return false;
      next_ = open_.back() == Kind::array ? Next::value : Next::key;
      return true;
    case '"': inside_ = Inside::string; return wants_value() || wants_key();
    default:
      inside_ = Inside::literal;
      text_ += byte;
      return wants_value();
  }
}

bool JsonReader::take_in_string(char byte) {
  if (byte == '\\') {
    inside_ = Inside::escape;
    return true;
  }
  high_surrogate_ = 0;
  return byte == '"' && end_string();
}

bool JsonReader::take_escaped(char byte) {
  if (byte == 'u') {
    inside_ = Inside::hex;
    code_unit_ = 0;
    hex_digits_ = 0;
    return true;
  }
  constexpr std::string_view kWritten = "\"\\/bfnrt";
  constexpr std::string_view kMeant = "\"\\/\b\f\n\r\t";
  const std::size_t index = kWritten.find(byte);
  if (index == std::string_view::npos) return false;
  text_ += kMeant[index];
  high_surrogate_ = 0;
  inside_ = Inside::string;
  return true;
}

bool JsonReader::take_hex(char byte) {
  std::uint32_t digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ec != std::errc{}) return false;
  code_unit_ = (code_unit_ * 16) + digit;
  if (++hex_digits_ < 4) return true;
  add_code_unit();
  inside_ = Inside::string;
  return true;
}

void JsonReader::add_code_unit() {
  const bool is_high = code_unit_ >= 0xd800 && code_unit_ < 0xdc00;
  const bool is_low = code_unit_ >= 0xdc00 && code_unit_ < 0xe000;
  const std::uint32_t high = std::exchange(high_surrogate_, is_high ? code_unit_ : 0);
  if (is_low && high != 0) {
    text_.resize(text_.size() - 3);
    append_code_point(text_, 0x10000 + ((high - 0xd800) << 10U) + (code_unit_ - 0xdc00));
  } else if (is_high || is_low) {
    text_ += {kSurrogateMark, static_cast<char>(code_unit_ >> 8U), static_cast<char>(code_unit_)};
  } else {
    append_code_point(text_, code_unit_);
  }
}

bool JsonReader::open(Kind kind) {
  if (!wants_value() || open_.size() == kMaxDepth) return false;
  open_.push_back(kind);
  next_ = kind == Kind::array ? Next::value_or_close : Next::key_or_close;
  return handler_(kind, {});
}

bool JsonReader::close(Kind kind) {
  const bool may_close =
      next_ == Next::comma_or_close || next_ == Next::value_or_close || next_ == Next::key_or_close;
  if (!may_close || open_.back() != kind) return false;
  open_.pop_back();
  return end_value(Kind::close);
}

bool JsonReader::end_string() {
  if (wants_value()) return end_value(Kind::string);
  const bool is_taken = end_value(Kind::key);
  next_ = Next::colon;
  return is_taken;
}

bool JsonReader::end_literal() {
  if (text_ == "-0") text_ = "0";
  if (const std::optional<Kind> kind = kind_of_number(text_)) return end_value(*kind);
  constexpr std::array<std::string_view, 6> kWords{"true", "false", "null", "NaN", "Infinity", "-Infinity"};
  return std::ranges::find(kWords, text_) != kWords.end() && end_value(Kind::word);
}

bool JsonReader::end_value(Kind kind) {
  const bool is_taken = handler_(kind, text_);
  text_.clear();
  inside_ = Inside::nothing;
  next_ = open_.empty() ? Next::end : Next::comma_or_close;
  return is_taken;
}

}  // namespace sandboxd
