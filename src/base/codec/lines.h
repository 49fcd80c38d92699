#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sandboxd {

// Cuts a stream into lines, holding no more than one line of the longest length. Passes over blank lines.
class LineReader {
 public:
  struct Line {
    std::string text;          // without its line break
    std::size_t number = 0;    // from 1
    bool is_too_long = false;  // then with only its start, and given as soon as that is known
  };

  explicit LineReader(std::size_t max_line_bytes) : max_line_bytes_(max_line_bytes) {}

  void add(std::string_view bytes) { buffer_.append(bytes); }
  // The end of the stream ends its last line.
  void finish() { needs_last_break_ = true; }
  std::optional<Line> next();
  // Takes up to `max_bytes` of the bytes after the last line. They are valid until the next call.
  std::string_view take_raw(std::size_t max_bytes);

 private:
  std::string take_line(std::string_view text);

  std::size_t max_line_bytes_;
  std::string buffer_;
  std::size_t start_ = 0, searched_ = 0, lines_ = 0;
  bool is_discarding_ = false, needs_last_break_ = false;
};

}  // namespace sandboxd
