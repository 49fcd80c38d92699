#include "commands/cli/difference.h"

#include <algorithm>

#include "base/codec/text.h"

namespace sandboxd::cli {
namespace {

constexpr std::size_t kExcerptBytes = 40;
constexpr std::string_view kAsciiSpace = " \t\n\v\f\r";

// Takes the next token or line off the text. Only under `exact` does a line keep its line break.
std::optional<std::string_view> take_unit(std::string_view& text, Compare how) {
  if (how == Compare::tokens) text.remove_prefix(std::min(text.find_first_not_of(kAsciiSpace), text.size()));
  if (text.empty()) return std::nullopt;
  const std::size_t end =
      std::min(text.find_first_of(how == Compare::tokens ? kAsciiSpace : "\n"), text.size());
  const std::string_view unit = text.substr(0, how == Compare::exact ? end + 1 : end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return unit;
}

bool units_match(std::string_view wanted, std::string_view found, const WrongOutput& wrong) {
  const auto comparison = compare_with(wanted, wrong.how, wrong.tolerance);
  comparison->add(found);
  return comparison->finish();
}

// Whether what was cut off could have made it right.
bool may_go_on_to(std::string_view wanted, std::string_view found, Compare how) {
  return how == Compare::tokens ||
         wanted.starts_with(found.substr(0, found.find_last_not_of(kAsciiSpace) + 1));
}

std::string side_by_side(std::optional<std::string_view> wanted, std::optional<std::string_view> found) {
  std::size_t start = 0;
  if (wanted && found) {
    const auto same = static_cast<std::size_t>(std::ranges::mismatch(*wanted, *found).in1 - wanted->begin());
    if (same > kExcerptBytes * 3 / 4) start = same - (kExcerptBytes / 2);
  }
  return "expected " + (wanted ? excerpt(*wanted, start) : "nothing") + ", got " +
         (found ? excerpt(*found, start) : "nothing");
}

}  // namespace

std::string excerpt(std::string_view text, std::size_t start) {
  std::string_view part = start > 0 ? without_partial_start(text.substr(start)) : text;
  const bool has_more = part.size() > kExcerptBytes;
  if (has_more) part = without_partial_end(part.substr(0, kExcerptBytes));
  return (start > 0 ? "...\"" : "\"") + all_visible(part) + (has_more ? "\"..." : "\"");
}

std::string first_difference(WrongOutput wrong) {
  if (wrong.how == Compare::json) return side_by_side(wrong.expected, wrong.output);
  for (std::size_t number = 1;; ++number) {
    const auto wanted = take_unit(wrong.expected, wrong.how);
    const auto found = take_unit(wrong.output, wrong.how);
    const std::string place = (wrong.how == Compare::tokens ? "token " : "line ") + std::to_string(number);
    const bool is_last_seen = wrong.is_cut && wrong.output.empty();
    if (is_last_seen && may_go_on_to(wanted.value_or(""), found.value_or(""), wrong.how)) {
      return "differs at " + place + " or later, past what was returned";
    }
    if (!wanted && !found) return {};
    if (is_last_seen || !units_match(wanted.value_or(""), found.value_or(""), wrong)) {
      return place + ": " + side_by_side(wanted, found);
    }
  }
}

}  // namespace sandboxd::cli
