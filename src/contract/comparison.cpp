#include "contract/comparison.h"

#include <algorithm>
#include <limits>
#include <string>

#include "contract/comparison_numbers.h"
#include "contract/json_comparison.h"

namespace sandboxd {
namespace {

// Space in every mode that ignores any.
constexpr std::string_view kBlanksAndNewline = " \t\r\n";

bool is_line_blank(char byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }
bool is_token_gap(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

// Without a leading BOM, and without the space at the end.
std::string_view significant_part(std::string_view expected) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  if (expected.starts_with(kMark)) expected.remove_prefix(kMark.size());
  return expected.substr(0, expected.find_last_not_of(kBlanksAndNewline) + 1);
}

std::size_t common_prefix_size(std::string_view one, std::string_view other) {
  // Whole blocks go through memcmp, which is many times faster than a loop over bytes.
  constexpr std::size_t kBlock = 256;
  const std::size_t most = std::min(one.size(), other.size());
  std::size_t size = 0;
  while (size + kBlock <= most && one.substr(size, kBlock) == other.substr(size, kBlock)) size += kBlock;
  while (size < most && one[size] == other[size]) ++size;
  return size;
}

class ExactComparison final : public Comparison {
 public:
  explicit ExactComparison(std::string_view expected) : rest_(expected) {}

  void add(std::string_view piece) override {
    differs_ = differs_ || !rest_.starts_with(piece);
    if (!differs_) rest_.remove_prefix(piece.size());
  }
  bool finish() override { return !differs_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool differs_ = false;
};

class LineComparison final : public Comparison {
 public:
  explicit LineComparison(std::string_view expected) : rest_(expected) {}

  void add(std::string_view piece) override {
    while (!differs_ && !piece.empty()) {
      const std::size_t same = is_line_over_ ? 0 : common_prefix_size(rest_, piece);
      rest_.remove_prefix(same);
      if (same == piece.size()) return;
      differs_ = !take_other(piece[same]);
      piece.remove_prefix(same + 1);
    }
  }
  bool finish() override { return !differs_ && rest_.empty(); }

 private:
  // Where the two part, each may have only blanks left on its line.
  bool take_other(char byte) {
    is_line_over_ = is_line_blank(byte);
    if (byte != '\n') return is_line_over_;
    rest_ = {std::ranges::find_if_not(rest_, is_line_blank), rest_.end()};
    if (!rest_.starts_with('\n')) return rest_.empty();
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view rest_;
  bool is_line_over_ = false;
  bool differs_ = false;
};

class TokenComparison final : public Comparison {
 public:
  TokenComparison(std::string_view expected, std::optional<double> tolerance)
      : rest_(expected), tolerance_(tolerance) {
    advance();
  }

  void add(std::string_view piece) override {
    differs_ = differs_ || !std::ranges::all_of(piece, [this](char byte) { return take(byte); });
  }
  bool finish() override {
    add(" ");
    return !differs_ && wanted_.empty();
  }

 private:
  bool take(char byte) {
    if (!is_token_gap(byte)) {
      found_ += byte;
      return found_.size() <= wanted_.size() + kMaxExtraDigits;
    }
    if (found_.empty()) return true;
    if (found_ != wanted_ && !is_near()) return false;
    found_.clear();
    advance();
    return true;
  }

  bool is_near() const {
    if (!tolerance_) return false;
    // A double would round a long integer to its neighbours.
    const bool is_long_integer =
        wanted_.size() > std::numeric_limits<double>::digits10 && !wanted_.contains('.');
    if (*tolerance_ == 0 && is_long_integer) return false;
    const std::optional<double> wanted = plain_decimal(wanted_);
    const std::optional<double> found = plain_decimal(found_);
    return wanted && found && is_within(*tolerance_, *wanted, *found);
  }

  void advance() {
    rest_ = {std::ranges::find_if_not(rest_, is_token_gap), rest_.end()};
    wanted_ = {rest_.begin(), std::ranges::find_if(rest_, is_token_gap)};
    rest_.remove_prefix(wanted_.size());
  }

  std::string_view rest_;
  std::optional<double> tolerance_;
  std::string_view wanted_;
  std::string found_;
  bool differs_ = false;
};

// Most outputs that pass are the expected bytes, so nothing is parsed until one proves not to be.
class LazyComparison final : public Comparison {
 public:
  LazyComparison(std::string_view expected, Compare how, std::optional<double> tolerance)
      : expected_(expected), how_(how), tolerance_(tolerance) {}

  void add(std::string_view piece) override {
    if (parsing_) return parsing_->add(piece);
    const std::size_t same = common_prefix_size(expected_.substr(same_), piece);
    same_ += same;
    piece.remove_prefix(same);
    if (piece.empty()) return;
    if (same_ == expected_.size() && piece.find_first_not_of(kBlanksAndNewline) == std::string_view::npos) {
      has_space_after_ = true;
      return;
    }
    start_parsing();
    parsing_->add(piece);
  }

  bool finish() override {
    if (!parsing_ && same_ == expected_.size()) return true;
    if (!parsing_) start_parsing();
    return parsing_->finish();
  }

 private:
  void start_parsing() {
    parsing_ = how_ == Compare::json ? compare_as_json(expected_, tolerance_)
                                     : std::make_unique<TokenComparison>(expected_, tolerance_);
    parsing_->add(expected_.substr(0, same_));
    if (has_space_after_) parsing_->add(" ");
  }

  std::string_view expected_;
  Compare how_;
  std::optional<double> tolerance_;
  std::size_t same_ = 0;
  bool has_space_after_ = false;
  std::unique_ptr<Comparison> parsing_;
};

}  // namespace

std::unique_ptr<Comparison> compare_with(std::string_view expected, Compare how,
                                         std::optional<double> tolerance) {
  if (how == Compare::exact) return std::make_unique<ExactComparison>(expected);
  if (how == Compare::lines) return std::make_unique<LineComparison>(significant_part(expected));
  return std::make_unique<LazyComparison>(significant_part(expected), how, tolerance);
}

bool is_comparable_json(std::string_view text) { return is_readable_json(significant_part(text)); }

}  // namespace sandboxd
