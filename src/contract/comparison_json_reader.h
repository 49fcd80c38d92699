#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace sandboxd {

// Reads one JSON value as Python writes it, in pieces. nlohmann's parser does not serve: it wants the whole
// text, rounds large integers, and refuses NaN and lone surrogates.
class JsonReader {
 public:
  // `array` and `object` open one. A `word` is true, false, null, NaN, Infinity or -Infinity.
  enum class Kind : std::uint8_t { array, object, close, key, string, integer, real, word };
  // Returns whether to go on. Two strings that mean the same have the same `text`, and so have two integers.
  using Handler = std::function<bool(Kind kind, std::string_view text)>;

  static constexpr std::size_t kMaxDepth = 10'000;

  JsonReader(std::size_t max_text_bytes, Handler handler)
      : max_text_bytes_(max_text_bytes), handler_(std::move(handler)) {}

  void add(std::string_view piece);
  // Whether the pieces were one whole value, and the handler took all of it.
  [[nodiscard]] bool finish();

 private:
  enum class Inside : std::uint8_t { nothing, literal, string, escape, hex };
  enum class Next : std::uint8_t { value, value_or_close, key, key_or_close, colon, comma_or_close, end };

  [[nodiscard]] std::size_t plain_bytes(std::string_view piece) const;
  bool take(char byte);
  bool take_between_tokens(char byte);
  bool take_in_string(char byte);
  bool take_escaped(char byte);
  bool take_hex(char byte);
  void add_code_unit();
  bool open(Kind kind);
  bool close(Kind kind);
  bool end_string();
  bool end_literal();
  bool end_value(Kind kind);
  bool wants_value() const { return next_ == Next::value || next_ == Next::value_or_close; }
  bool wants_key() const { return next_ == Next::key || next_ == Next::key_or_close; }

  std::size_t max_text_bytes_;
  Handler handler_;
  bool has_failed_ = false;
  Inside inside_ = Inside::nothing;
  Next next_ = Next::value;
  std::vector<Kind> open_;
  std::string text_;
  // Of the \u escape that is being read.
  std::uint32_t code_unit_ = 0;
  int hex_digits_ = 0;
  // Not 0 if `text_` ends with this high surrogate.
  std::uint32_t high_surrogate_ = 0;
};

}  // namespace sandboxd
