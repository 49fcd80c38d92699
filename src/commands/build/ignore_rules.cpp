#include "commands/build/ignore_rules.h"

#include <fnmatch.h>

#include <filesystem>
#include <set>

#include "base/codec/text.h"
#include "commands/build/words.h"

namespace sandboxd::build {
namespace {

constexpr std::string_view kAnyFolders = "**";

std::vector<std::string> parts_of_rule(std::string_view pattern) {
  std::vector<std::string> parts;
  for (std::string& part : split(std::filesystem::path(pattern).lexically_normal().native(), '/')) {
    // "**.log" is found at any depth too.
    if (part.starts_with(kAnyFolders) && part != kAnyFolders) parts.emplace_back(kAnyFolders);
    parts.push_back(std::move(part));
  }
  // "a/**" is all that is in a, but not a itself.
  if (!parts.empty() && parts.back() == kAnyFolders) parts.back() = "*";
  return parts;
}

enum class Reach : std::uint8_t { misses, may_match_beneath, matches };

Reach reach_of(const std::vector<std::string>& parts, const std::vector<std::string>& names) {
  std::set<std::size_t> reached{0};  // how many parts have matched, in each way that they can
  for (const std::string& name : names) {
    std::set<std::size_t> next;
    for (std::size_t index : reached) {
      while (parts[index] == kAnyFolders) next.insert(index++);
      if (::fnmatch(parts[index].c_str(), name.c_str(), 0) == 0) next.insert(index + 1);
    }
    if (next.contains(parts.size())) return Reach::matches;
    if (next.empty()) return Reach::misses;
    reached = std::move(next);
  }
  return Reach::may_match_beneath;
}

}  // namespace

Result<IgnoreRules> IgnoreRules::parse(std::string_view text) {
  IgnoreRules rules;
  std::size_t number = 0;
  for (const std::string_view line : lines_of(text)) {
    const std::string place = "line " + std::to_string(++number);
    std::string_view pattern = trimmed(line);
    if (pattern.empty() || line.starts_with('#')) continue;
    if (pattern.contains('\0')) return fail(place + ": this is not UTF-8 text");
    const bool is_exception = pattern.starts_with('!');
    if (is_exception) pattern = trimmed(pattern.substr(1));
    if (pattern.empty()) return fail(place + ": \"!\" needs a pattern");
    const std::size_t bracket = pattern.rfind('[');
    if (bracket != std::string_view::npos && !pattern.substr(bracket).contains(']') &&
        !pattern.substr(0, bracket).ends_with('\\')) {
      return fail(place + ": the [ in " + in_quotes(pattern) + " is not closed");
    }
    Rule rule{parts_of_rule(pattern), is_exception};
    if (!rule.parts.empty()) rules.rules_.push_back(std::move(rule));
  }
  return rules;
}

copier::Visibility IgnoreRules::visibility_of(const std::string& path) const {
  using enum copier::Visibility;
  const std::vector<std::string> names = split(path, '/');
  copier::Visibility visibility = shown;
  for (const Rule& rule : rules_) {
    const Reach reach = reach_of(rule.parts, names);
    if (reach == Reach::matches) visibility = rule.is_exception ? shown : hidden;
    if (reach == Reach::may_match_beneath && rule.is_exception && visibility == hidden) {
      visibility = only_for_contents;
    }
  }
  return visibility;
}

}  // namespace sandboxd::build
