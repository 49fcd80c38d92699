#include "commands/build/words.h"

#include <algorithm>
#include <optional>

namespace sandboxd::build {
namespace {

// A few lines that each double a variable could otherwise fill the memory.
constexpr std::size_t kMaxSubstitutedBytes = std::size_t{4} << 20U;
constexpr int kMaxNesting = 32;

// A pattern of ${NAME#PATTERN} and its kin, which knows only "*" and "?".
class Pattern {
 public:
  explicit Pattern(std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at) {
      const bool is_escaped = text[at] == '\\' && at + 1 < text.size();
      if (is_escaped) ++at;
      parts_.push_back({text[at], !is_escaped && (text[at] == '*' || text[at] == '?')});
    }
  }

  void reverse() { std::ranges::reverse(parts_); }

  // The length of the shortest or longest start of `text` that matches.
  [[nodiscard]] std::optional<std::size_t> match(std::string_view text, bool is_greedy) const {
    std::optional<std::size_t> found;
    std::vector<std::size_t> reached;  // how many parts have matched, in each way that they can
    reach(reached, 0);
    for (std::size_t length = 0; !reached.empty(); ++length) {
      if (reached.back() == parts_.size()) found = length;
      if (length == text.size() || (found && !is_greedy)) break;
      for (const std::size_t index : std::exchange(reached, {})) {
        if (index == parts_.size()) continue;
        if (parts_[index].is_wild || parts_[index].letter == text[length]) {
          reach(reached, is_star(index) ? index : index + 1);
        }
      }
    }
    return found;
  }

 private:
  struct Part {
    char letter;
    bool is_wild;
  };

  [[nodiscard]] bool is_star(std::size_t index) const {
    return index < parts_.size() && parts_[index].is_wild && parts_[index].letter == '*';
  }

  void reach(std::vector<std::size_t>& reached, std::size_t index) const {
    if (!reached.empty() && reached.back() >= index) return;
    reached.push_back(index);
    while (is_star(index)) reached.push_back(++index);
  }

  std::vector<Part> parts_;
};

std::string without_match(std::string value, Pattern pattern, bool is_at_end, bool is_greedy) {
  if (is_at_end) {
    pattern.reverse();
    std::ranges::reverse(value);
  }
  value.erase(0, pattern.match(value, is_greedy).value_or(0));
  if (is_at_end) std::ranges::reverse(value);
  return value;
}

std::string replaced(std::string_view value, const Pattern& pattern, const std::string& replacement,
                     bool is_global) {
  std::string result;
  while (!value.empty() && result.size() <= kMaxSubstitutedBytes) {
    const std::size_t length = pattern.match(value, true).value_or(0);
    result.append(length > 0 ? std::string_view(replacement) : value.substr(0, 1));
    value.remove_prefix(std::max<std::size_t>(length, 1));
    if (length > 0 && !is_global) break;
  }
  return result.append(value);
}

class Substitution {
 public:
  Substitution(std::string_view text, const std::map<std::string, std::string>& variables, char escape,
               Quotes quotes)
      : rest_(text), variables_(variables), escape_(escape), quotes_(quotes) {}

  // Stops before any of `stops`. A pattern needs its escapes.
  Result<std::string> word(std::string_view stops = {}, bool keeps_escapes = false) {
    std::string result;
    while (!rest_.empty() && !stops.contains(rest_.front())) {
      const char letter = next();
      if (letter == '$') {
        TRY(append_variable(result));
      } else if (quotes_ == Quotes::are_syntax && (letter == '"' || letter == '\'')) {
        TRY(append_quoted(result, letter));
      } else if (letter != escape_) {
        result += letter;
      } else if (!rest_.empty()) {
        if (keeps_escapes) result += '\\';
        result += next();
      }
    }
    return result;
  }

 private:
  char next() { return std::exchange(rest_, rest_.substr(1)).front(); }

  bool skip(char letter) {
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  Result<> append_quoted(std::string& result, char quote) {
    while (!skip(quote)) {
      if (rest_.empty()) return fail(std::string("a ") + quote + " is not closed");
      const char letter = next();
      if (quote == '"' && letter == '$') {
        TRY(append_variable(result));
        continue;
      }
      const bool is_escape = quote == '"' && letter == escape_ && !rest_.empty() &&
                             (rest_[0] == '"' || rest_[0] == '$' || rest_[0] == escape_);
      result += is_escape ? next() : letter;
    }
    return {};
  }

  // As in a shell, a number or a sign such as "?" is a name too.
  std::string name() {
    if (!rest_.empty() && std::string_view("@*#?-$!").contains(rest_.front())) return {next()};
    const bool is_number = !rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_.front())) != 0;
    const auto is_in_name = [&](unsigned char letter) {
      return is_number ? std::isdigit(letter) != 0 : std::isalnum(letter) != 0 || letter == '_';
    };
    std::string taken;
    while (!rest_.empty() && is_in_name(static_cast<unsigned char>(rest_.front()))) taken += next();
    return taken;
  }

  [[nodiscard]] std::string value_of(const std::string& variable) const {
    const auto found = variables_.find(variable);
    return found != variables_.end() ? found->second : "";
  }

  Result<> append_variable(std::string& result) {
    const bool has_braces = skip('{');
    const std::string variable = name();
    if (!has_braces) {
      result += variable.empty() ? "$" : value_of(variable);
    } else {
      if (variable.empty()) return fail("${ must be followed by a variable's name");
      if (++nesting_ > kMaxNesting) return fail("${...} is nested too deeply");
      result += rest_.empty() || rest_.starts_with('}') ? value_of(variable) : TRY(modified(variable));
      --nesting_;
      if (!skip('}')) return fail("${" + variable + " is not closed");
    }
    if (result.size() > kMaxSubstitutedBytes) return fail("the variables make this longer than 4 MiB");
    return {};
  }

  Result<std::string> modified(const std::string& variable) {
    std::string value = value_of(variable);
    const bool needs_text = skip(':');
    const char modifier = rest_.empty() ? '\0' : next();
    if (modifier == '-' || modifier == '+' || modifier == '?') {
      return chosen(variable, modifier, needs_text ? !value.empty() : variables_.contains(variable));
    }
    if (needs_text || (modifier != '#' && modifier != '%' && modifier != '/')) {
      return fail("${" + variable + "...} has a modifier that a Dockerfile does not know");
    }
    const bool is_doubled = skip(modifier);
    Pattern pattern(TRY(word(modifier == '/' ? "/}" : "}", true)));
    if (modifier != '/') {
      return without_match(std::move(value), std::move(pattern), modifier == '%', is_doubled);
    }
    const std::string replacement = skip('/') ? TRY(word("}")) : "";
    return replaced(value, pattern, replacement, is_doubled);
  }

  Result<std::string> chosen(const std::string& variable, char modifier, bool is_set) {
    std::string other = TRY(word("}"));
    if (modifier == '+') return is_set ? other : "";
    if (is_set) return value_of(variable);
    if (modifier == '-') return other;
    return fail(variable + ": " + (other.empty() ? "it needs a value" : other));
  }

  std::string_view rest_;
  const std::map<std::string, std::string>& variables_;
  char escape_;
  Quotes quotes_;
  int nesting_ = 0;
};

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(line);
  }
  return lines;
}

std::string take_word(std::string_view& text, char escape) {
  text = trimmed(text);
  char quote = '\0';
  std::size_t end = 0;
  for (; end < text.size() && (quote != '\0' || !kBlanks.contains(text[end])); ++end) {
    const char letter = text[end];
    if (letter == escape && quote != '\'' && end + 1 < text.size()) {
      ++end;
    } else if (letter == quote) {
      quote = '\0';
    } else if (quote == '\0' && (letter == '"' || letter == '\'')) {
      quote = letter;
    }
  }
  std::string word(text.substr(0, end));
  text = trimmed(text.substr(end));
  return word;
}

std::vector<std::string> words_of(std::string_view text, char escape) {
  std::vector<std::string> words;
  for (text = trimmed(text); !text.empty();) words.push_back(take_word(text, escape));
  return words;
}

Result<std::string> substitute(std::string_view text, const std::map<std::string, std::string>& variables,
                               char escape, Quotes quotes) {
  return Substitution(text, variables, escape, quotes).word();
}

}  // namespace sandboxd::build
