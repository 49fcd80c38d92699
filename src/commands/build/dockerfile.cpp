#include "commands/build/dockerfile.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/build/words.h"

namespace sandboxd::build {
namespace {

struct Grammar {
  std::string_view name;
  Keyword keyword;
  std::string_view flags;
  bool has_json_form = false, has_documents = false;
};

constexpr std::array kGrammars{Grammar{"from", Keyword::from, "platform"},
                               Grammar{"run", Keyword::run, "", true, true},
                               Grammar{"copy", Keyword::copy, "from chown chmod link", true, true},
                               Grammar{"add", Keyword::add, "chown chmod link", true, true},
                               Grammar{"env", Keyword::env},
                               Grammar{"arg", Keyword::arg},
                               Grammar{"workdir", Keyword::workdir},
                               Grammar{"user", Keyword::user},
                               Grammar{"shell", Keyword::shell, "", true},
                               Grammar{"cmd", Keyword::cmd, "", true},
                               Grammar{"entrypoint", Keyword::entrypoint, "", true}};

bool is_among(const std::string& word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

Result<> check_text(std::string_view text) {
  if (!is_utf8(text) || text.contains('\0')) return fail("this is not UTF-8 text");
  return {};
}

// Anything but a JSON array is the shell form.
Result<std::optional<std::vector<std::string>>> json_form(std::string_view text) {
  const Json json = text.starts_with('[') ? parse_json(text).value_or(Json()) : Json();
  if (!json.is_array()) return std::nullopt;
  std::vector<std::string> list;
  for (const Json& item : json) {
    if (!item.is_string()) return fail("the JSON form takes only strings");
    list.push_back(item.get<std::string>());
    TRY(check_text(list.back()));
  }
  return list;
}

Result<> take_flags(std::string_view& rest, const std::string& name, const Grammar& grammar, char escape,
                    Instruction& instruction) {
  while (rest.starts_with("--")) {
    const std::string word = take_word(rest, escape);
    if (word == "--") break;
    const std::size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals).substr(2);
    if (!is_among(flag, grammar.flags)) return fail(name + " --" + flag + " is not supported");
    const std::string value = equals == std::string::npos ? "" : word.substr(equals + 1);
    if (value.empty() && flag != "link") {
      return fail("--" + flag + " needs a value, as in --" + flag + "=VALUE");
    }
    if (!instruction.flags.emplace(flag, value).second) return fail("--" + flag + " is given twice");
  }
  return {};
}

// Each as "<<", an optional "-", and a name that may be quoted.
std::vector<std::string> markers_in(std::string_view arguments) {
  std::vector<std::string> markers;
  bool is_in_arithmetic = false;  // where "<<" shifts
  while (!arguments.empty()) {
    std::string word = take_word(arguments, '\\');
    if (word.starts_with('#')) break;
    if (word.contains("((") || word.contains("))")) is_in_arithmetic = !word.contains("))");
    word.erase(0, word.find_first_not_of("0123456789"));
    if (is_in_arithmetic || !word.starts_with("<<")) continue;
    if (word == "<<" || word == "<<-") word += take_word(arguments, '\\');
    word.erase(std::min(word.find_first_of("<>|&;)", 2), word.size()));
    if (word != "<<" && word != "<<-") markers.push_back(std::move(word));
  }
  return markers;
}

class Parser {
 public:
  Parser(std::string_view text, bool skips_metadata)
      : lines_(lines_of(text)), skips_metadata_(skips_metadata) {}

  Result<Dockerfile> parse() {
    std::set<std::string> directives;
    while (next_ < lines_.size() && TRY(during(Origin{next_ + 1}.place(), take_directive(directives)))) {
      ++next_;
    }
    for (skip_comments(); next_ < lines_.size(); skip_comments()) {
      Origin origin{next_ + 1};
      origin.text = take_joined_lines();
      if (!origin.text.empty()) TRY(during(origin.place(), add_instruction(origin)));
    }
    if (!has_stage_) return fail(Origin{std::max<std::size_t>(next_, 1)}.place() + ": there is no FROM");
    return std::move(file_);
  }

 private:
  Result<bool> take_directive(std::set<std::string>& seen) {
    const std::string_view line = trimmed(lines_[next_]);
    const std::size_t equals = line.find('=');
    if (!line.starts_with('#') || equals == std::string_view::npos) return false;
    const std::string name = lower_case(trimmed(line.substr(1, equals - 1)));
    const std::string_view value = trimmed(line.substr(equals + 1));
    if (!is_among(name, "syntax escape check")) return false;
    if (!seen.insert(name).second) return fail("the directive " + name + " is given twice");
    if (name == "escape") {
      if (value != "\\" && value != "`") return fail("the escape character must be \\ or `");
      file_.escape = value.front();
    }
    if (name == "syntax" && !value.contains("docker/dockerfile")) {
      return fail("the syntax " + in_quotes(value) + " is not supported, only docker/dockerfile");
    }
    return true;
  }

  void skip_comments() {
    const auto is_comment = [](std::string_view line) { return line.empty() || line.starts_with('#'); };
    while (next_ < lines_.size() && is_comment(trimmed(lines_[next_]))) ++next_;
  }

  std::string take_joined_lines() {
    std::string joined;
    for (bool goes_on = true; goes_on && next_ < lines_.size();) {
      const std::string_view line = lines_[next_++];
      const std::string_view text = line.substr(0, line.find_last_not_of(kBlanks) + 1);
      goes_on = text.ends_with(file_.escape) && !text.ends_with(std::string(2, file_.escape));
      joined += goes_on ? text.substr(0, text.size() - 1) : line;
      if (goes_on) skip_comments();
    }
    return std::string(trimmed(joined));
  }

  Result<HereDocument> take_document(const std::string& marker) {
    const bool strips_tabs = marker.starts_with("<<-");
    HereDocument document{.marker = marker, .name = marker.substr(strips_tabs ? 3 : 2)};
    document.is_quoted = std::erase_if(document.name, [](char letter) {
                           return std::string_view("\"'\\").contains(letter);
                         }) > 0;
    while (next_ < lines_.size()) {
      std::string_view line = lines_[next_++];
      TRY(check_text(line));
      document.lines.append(line).append("\n");
      if (strips_tabs) line.remove_prefix(std::min(line.find_first_not_of('\t'), line.size()));
      if (line == document.name) return document;
      document.content.append(line).append("\n");
    }
    return fail("the here-document has no line " + in_quotes(document.name) + " to end it");
  }

  Result<> skip_or_refuse(const std::string& name, const Origin& origin) {
    if (lower_case(name) == "onbuild") return fail(name + " is not supported");
    if (!is_among(lower_case(name), "label maintainer expose volume stopsignal healthcheck")) {
      return fail(in_quotes(name) + " is not an instruction");
    }
    if (!skips_metadata_) {
      return fail(name +
                  " only describes an image, and a snapshot does not keep it; --skip-metadata skips it");
    }
    file_.skipped.push_back(origin);
    return {};
  }

  Result<> add_instruction(const Origin& origin) {
    TRY(check_text(origin.text));
    std::string_view rest = origin.text;
    const std::string name = take_word(rest, file_.escape);
    const auto* grammar = std::ranges::find(kGrammars, lower_case(name), &Grammar::name);
    if (grammar == kGrammars.end()) return skip_or_refuse(name, origin);

    Instruction instruction{.origin = origin, .keyword = grammar->keyword};
    has_stage_ = has_stage_ || grammar->keyword == Keyword::from;
    if (!has_stage_ && grammar->keyword != Keyword::arg) {
      return fail("only ARG may come before the first FROM");
    }
    TRY(take_flags(rest, name, *grammar, file_.escape, instruction));
    if (rest.empty()) return fail(name + " needs an argument");
    instruction.arguments = rest;
    if (grammar->has_json_form) instruction.list = TRY(json_form(rest));
    if (grammar->has_documents && !instruction.list) {
      for (const std::string& marker : markers_in(rest)) {
        instruction.documents.push_back(TRY(take_document(marker)));
      }
    }
    file_.instructions.push_back(std::move(instruction));
    return {};
  }

  std::vector<std::string_view> lines_;
  std::size_t next_ = 0;
  bool skips_metadata_, has_stage_ = false;
  Dockerfile file_;
};

}  // namespace

Result<Dockerfile> parse_dockerfile(std::string_view text, bool skips_metadata) {
  return Parser(text, skips_metadata).parse();
}

}  // namespace sandboxd::build
