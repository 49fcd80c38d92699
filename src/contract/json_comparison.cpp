#include "contract/json_comparison.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "base/codec/text.h"
#include "contract/comparison_json_reader.h"
#include "contract/comparison_numbers.h"

namespace sandboxd {
namespace {

// A JSON value as a flat list of nodes, in the order of its text. A member is a key and then a value.
class ExpectedJson {
 public:
  using Index = std::uint32_t;
  using Kind = JsonReader::Kind;

  explicit ExpectedJson(std::string_view json) {
    if (json.size() >= std::numeric_limits<Index>::max() || !is_utf8(json)) return;
    JsonReader reader(json.size(), std::bind_front(&ExpectedJson::take, this));
    reader.add(json);
    if (!reader.finish()) return;
    const auto by_name = std::bind_front(&ExpectedJson::name_of, this);
    std::ranges::sort(members_, {}, by_name);
    is_valid_ = std::ranges::adjacent_find(members_, {}, by_name) == members_.end();
  }

  bool is_valid() const { return is_valid_; }
  std::size_t size() const { return nodes_.size(); }
  std::size_t longest_text() const { return longest_text_; }
  Kind kind(Index node) const { return nodes_[node].kind; }
  // The first node that is neither this one nor inside it.
  Index after(Index node) const { return nodes_[node].after; }

  std::string_view text(Index node) const {
    const Index begin = node == 0 ? 0 : nodes_[node - 1].text_end;
    return std::string_view(texts_).substr(begin, nodes_[node].text_end - begin);
  }

  std::optional<Index> find_key(Index object, std::string_view key) const {
    const Name name{object, key};
    const auto found =
        std::ranges::lower_bound(members_, name, {}, std::bind_front(&ExpectedJson::name_of, this));
    if (found == members_.end() || name_of(*found) != name) return std::nullopt;
    return found->key;
  }

 private:
  struct Node {
    Index text_end;
    Index after;
    Kind kind;
  };
  struct Member {
    Index object;
    Index key;
  };
  using Name = std::pair<Index, std::string_view>;

  Name name_of(Member member) const { return {member.object, text(member.key)}; }

  bool take(Kind kind, std::string_view text) {
    const auto index = static_cast<Index>(nodes_.size());
    if (kind == Kind::close) {
      nodes_[open_.back()].after = index;
      open_.pop_back();
      return true;
    }
    if (kind == Kind::key) members_.push_back({open_.back(), index});
    if (kind == Kind::array || kind == Kind::object) open_.push_back(index);
    texts_ += text;
    longest_text_ = std::max(longest_text_, text.size());
    nodes_.push_back({static_cast<Index>(texts_.size()), index + 1, kind});
    return kind != Kind::real || plain_decimal(text).has_value();
  }

  std::vector<Node> nodes_;
  std::vector<Member> members_;
  std::vector<Index> open_;
  std::string texts_;
  std::size_t longest_text_ = 0;
  bool is_valid_ = false;
};

// Follows the output through the expected value, and so keeps no more of it than one string or number.
class JsonComparison final : public Comparison {
 public:
  JsonComparison(std::string_view expected, std::optional<double> tolerance)
      : expected_(expected),
        tolerance_(tolerance),
        is_key_seen_(expected_.size()),
        reader_(expected_.longest_text() + kMaxExtraDigits, std::bind_front(&JsonComparison::take, this)) {}

  void add(std::string_view piece) override { reader_.add(piece); }
  bool finish() override { return reader_.finish(); }

 private:
  using Index = ExpectedJson::Index;
  using Kind = JsonReader::Kind;

  bool take(Kind kind, std::string_view text) {
    if (!expected_.is_valid()) return false;
    if (kind == Kind::close) return take_close();
    if (kind == Kind::key) return take_key(text);
    if (!open_.empty() && next_ == expected_.after(open_.back())) return false;
    const Index node = next_++;
    if (kind == Kind::array || kind == Kind::object) open_.push_back(node);
    if (kind == expected_.kind(node) && text == expected_.text(node)) return true;
    return (kind == Kind::integer || kind == Kind::real) && is_number_of(node, kind, text);
  }

  bool take_key(std::string_view text) {
    const std::optional<Index> key = expected_.find_key(open_.back(), text);
    if (!key || is_key_seen_[*key]) return false;
    is_key_seen_[*key] = true;
    next_ = *key + 1;
    return true;
  }

  bool take_close() {
    const Index node = open_.back();
    open_.pop_back();
    const Index end = expected_.after(node);
    const Index reached = std::exchange(next_, end);
    if (expected_.kind(node) == Kind::array) return reached == end;
    for (Index key = node + 1; key != end; key = expected_.after(key + 1)) {
      if (!is_key_seen_[key]) return false;
    }
    return true;
  }

  // For a number that is not written as the node is.
  bool is_number_of(Index node, Kind kind, std::string_view text) const {
    const std::optional<double> found =
        kind == Kind::integer && !tolerance_ ? as_exact_double(text) : plain_decimal(text);
    if (!found) return false;
    if (expected_.kind(node) == Kind::real) {
      const std::optional<double> wanted = plain_decimal(expected_.text(node));
      return wanted && is_within(tolerance_.value_or(0), *wanted, *found);
    }
    if (expected_.kind(node) != Kind::integer || kind == Kind::integer) return false;
    const std::optional<double> wanted = as_exact_double(expected_.text(node));
    return wanted && std::abs(*found - *wanted) <= tolerance_.value_or(0);
  }

  ExpectedJson expected_;
  std::optional<double> tolerance_;
  std::vector<bool> is_key_seen_;
  JsonReader reader_;
  // The nodes of the arrays and objects that the output is in, and the one that its next value must match.
  std::vector<Index> open_;
  Index next_ = 0;
};

}  // namespace

std::unique_ptr<Comparison> compare_as_json(std::string_view expected, std::optional<double> tolerance) {
  return std::make_unique<JsonComparison>(expected, tolerance);
}

bool is_readable_json(std::string_view text) { return ExpectedJson(text).is_valid(); }

}  // namespace sandboxd
