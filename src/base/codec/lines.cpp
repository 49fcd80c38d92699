#include "base/codec/lines.h"

#include <utility>

namespace sandboxd {

std::optional<LineReader::Line> LineReader::next() {
  constexpr std::size_t kStartBytes = 2048;
  for (std::size_t end = 0; (end = buffer_.find('\n', searched_)) != std::string::npos;) {
    std::string_view text = std::string_view(buffer_).substr(start_, end - start_);
    start_ = searched_ = end + 1;
    ++lines_;
    if (text.ends_with('\r')) text.remove_suffix(1);
    if (std::exchange(is_discarding_, false) || text.find_first_not_of(" \t\r") == std::string_view::npos) {
      continue;
    }
    if (text.size() > max_line_bytes_) return Line{std::string(text.substr(0, kStartBytes)), lines_, true};
    return Line{take_line(text), lines_};
  }
  if (std::exchange(needs_last_break_, false)) {
    buffer_ += '\n';
    return next();
  }
  const bool overflows =
      !is_discarding_ && buffer_.size() - start_ > max_line_bytes_ + 1;  // the 1 may be a CR
  std::string start = overflows ? buffer_.substr(start_, kStartBytes) : "";
  is_discarding_ = is_discarding_ || overflows;
  // Made anew, to give back the memory of a long line.
  if (start_ > 0 || is_discarding_) std::string(is_discarding_ ? "" : buffer_.substr(start_)).swap(buffer_);
  start_ = 0;
  searched_ = buffer_.size();
  if (overflows) return Line{std::move(start), lines_ + 1, true};
  return std::nullopt;
}

// A line that is most of the buffer takes the buffer with it, so that a long one is not copied.
std::string LineReader::take_line(std::string_view text) {
  if (text.data() != buffer_.data() || text.size() < buffer_.size() / 2) return std::string(text);
  std::string line = std::exchange(buffer_, buffer_.substr(start_));
  line.resize(text.size());
  start_ = searched_ = 0;
  return line;
}

std::string_view LineReader::take_raw(std::size_t max_bytes) {
  const std::string_view bytes = std::string_view(buffer_).substr(start_, max_bytes);
  searched_ = start_ += bytes.size();
  return bytes;
}

}  // namespace sandboxd
