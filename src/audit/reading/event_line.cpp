#include "audit/reading/event_line.h"

#include <charconv>

namespace sandboxd {
namespace {

constexpr std::string_view kLabelsOpening = R"("labels":{)";

bool skip(std::string_view& rest, std::string_view opening) {
  if (!rest.starts_with(opening)) return false;
  rest.remove_prefix(opening.size());
  return true;
}

// After its opening quote.
std::string_view take_string(std::string_view& rest) {
  std::size_t end = 0;
  while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2U : 1U;
  const std::string_view text = rest.substr(0, end);
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return text;
}

std::uint64_t take_number(std::string_view& rest) {
  std::uint64_t number = 0;
  const char* end = std::from_chars(rest.begin(), rest.end(), number).ptr;
  rest = {end, rest.end()};
  return number;
}

std::string_view string_at(std::string_view text, std::string_view key) {
  const std::string opening = '"' + std::string(key) + "\":\"";
  const std::size_t start = text.find(opening);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + opening.size());
  return take_string(text);
}

}  // namespace

std::optional<EventLine> EventLine::scan(std::string_view text) {
  constexpr std::string_view kPrev = R"(,"prev":")";
  constexpr std::size_t kEndSize = kPrev.size() + kHashDigits + 2;
  if (text.size() < kEndSize || !text.substr(text.size() - kEndSize).starts_with(kPrev) ||
      !text.ends_with("\"}")) {
    return std::nullopt;
  }
  EventLine line{.text = text, .prev = text.substr(text.size() - kHashDigits - 2, kHashDigits)};
  std::string_view rest = text.substr(0, text.size() - kEndSize);
  if (!skip(rest, R"({"v":1,"seq":)")) return std::nullopt;
  line.seq = take_number(rest);
  if (line.seq == 0 || !skip(rest, R"(,"time":")")) return std::nullopt;
  line.time = take_string(rest);
  if (!skip(rest, R"(,"type":")")) return std::nullopt;
  line.type = take_string(rest);
  if (skip(rest, R"(,"job":")")) line.job = take_string(rest);
  if (skip(rest, R"(,"caller":{"uid":)")) line.uid = take_number(rest);
  if (skip(rest, R"(,"user":")")) line.user = take_string(rest);
  skip(rest, R"(,"user":null)");
  if (line.uid && skip(rest, R"(,"name":")")) line.name = take_string(rest);
  line.facts = rest;
  return line;
}

std::string_view EventLine::fact(std::string_view key) const {
  return string_at(type == "job.refused" ? facts.substr(0, facts.find(kLabelsOpening)) : facts, key);
}

bool EventLine::has_label(std::string_view name, std::string_view value) const {
  std::string_view rest = facts.substr(std::min(facts.find(kLabelsOpening), facts.size()));
  skip(rest, kLabelsOpening);
  while (skip(rest, "\"")) {
    const bool has_name = take_string(rest) == name;
    skip(rest, ":\"");
    if (take_string(rest) == value && has_name) return true;
    skip(rest, ",");
  }
  return false;
}

std::string_view EventLine::term(std::string_view key) const {
  return string_at(facts.substr(std::min(facts.find(R"("contract":{)"), facts.size())), key);
}

}  // namespace sandboxd
