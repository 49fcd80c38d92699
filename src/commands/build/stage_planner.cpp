#include "commands/build/stage_planner.h"

#include <filesystem>

#include "base/codec/json.h"
#include "commands/build/words.h"

namespace sandboxd::build {
namespace {

// What $PATH stands for where the image does not set it.
constexpr const char* kDockerPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// With no "." or "..", and no slash at its end.
std::string absolute_path(const std::string& folder, const std::string& path) {
  std::string clean = (std::filesystem::path("/") / folder / path).lexically_normal();
  if (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
  return clean;
}

bool is_remote(std::string_view source) { return source.contains("://") || source.starts_with("git@"); }

class StagePlanner {
 public:
  StagePlanner(const Surroundings& surroundings, Scope& scope) : around_(surroundings), scope_(scope) {}

  Result<> add(const Instruction& instruction) {
    visible_ = variables();
    visible_.try_emplace("PATH", kDockerPath);
    TRY(apply(instruction));
    const Json settings = scope_.settings.to_json();
    if (const auto valid = ImageSettings::parse(Field(settings, "the settings")); !valid) {
      return fail(valid.error().message);
    }
    return {};
  }

  std::vector<Step> take_steps() { return std::move(steps_); }

 private:
  Result<> apply(const Instruction& instruction) {
    ImageSettings& settings = scope_.settings;
    switch (instruction.keyword) {
      case Keyword::run: return add_run(instruction);
      case Keyword::copy:
      case Keyword::add: return add_copy(instruction);
      case Keyword::env: return set_variables(instruction);
      case Keyword::arg: return declare_arguments(instruction);
      case Keyword::workdir: return add_folder(instruction);
      case Keyword::user:
        settings.user = TRY(expand(instruction.arguments));
        if (settings.user.empty()) return fail("the user's name is empty");
        break;
      case Keyword::shell:
        if (!instruction.list || instruction.list->empty()) {
          return fail(R"(SHELL takes the JSON form, such as ["/bin/bash", "-c"])");
        }
        settings.shell = *instruction.list;
        break;
      case Keyword::cmd:
        settings.command = command_of(instruction);
        has_own_command_ = true;
        break;
      case Keyword::entrypoint:
        settings.entrypoint = command_of(instruction);
        // The base's CMD was meant for the base's ENTRYPOINT.
        if (!has_own_command_) settings.command.clear();
        break;
      case Keyword::from: break;
    }
    return {};
  }

  // An ENV hides an ARG of the same name.
  [[nodiscard]] Variables variables() const {
    Variables all = scope_.settings.variables;
    all.insert(scope_.arguments.begin(), scope_.arguments.end());
    return all;
  }

  Result<std::string> expand(std::string_view text, Quotes quotes = Quotes::are_syntax) const {
    return substitute(text, visible_, around_.escape, quotes);
  }

  Step& new_step(const Instruction& instruction, Step::Kind kind) {
    return steps_.emplace_back(Step{.origin = instruction.origin, .kind = kind, .settings = scope_.settings});
  }

  [[nodiscard]] std::vector<std::string> in_shell(const std::string& script) const {
    std::vector<std::string> argv = scope_.settings.shell;
    if (argv.empty()) argv = {"/bin/sh", "-c"};
    argv.push_back(script);
    return argv;
  }

  [[nodiscard]] std::vector<std::string> command_of(const Instruction& instruction) const {
    if (instruction.list) return *instruction.list;
    std::string script = instruction.arguments;
    if (!instruction.documents.empty()) script += '\n';
    for (const HereDocument& document : instruction.documents) script += document.lines;
    return in_shell(script);
  }

  Result<> add_run(const Instruction& instruction) {
    Step& step = new_step(instruction, Step::Kind::run);
    step.variables = variables();
    std::string only_word = instruction.arguments;
    std::erase_if(only_word, [](char letter) { return kBlanks.contains(letter); });
    if (instruction.documents.size() != 1 || only_word != instruction.documents.front().marker) {
      step.argv = command_of(instruction);
      if (step.argv.empty() || step.argv.front().empty()) return fail("RUN needs a command");
      return {};
    }
    // A here-document alone is the script.
    const std::string& script = instruction.documents.front().content;
    if (!script.starts_with("#!")) {
      step.argv = in_shell(script);
      return {};
    }
    const std::string_view line = trimmed(lines_of(script).front().substr(2));
    const std::string_view interpreter = line.substr(0, line.find_first_of(kBlanks));
    if (interpreter.empty()) return fail("#! names no interpreter");
    step.argv = {kCopier, "script", "--", std::string(interpreter)};
    if (line != interpreter) step.argv.emplace_back(trimmed(line.substr(interpreter.size())));
    step.input = script;
    return {};
  }

  Result<> add_folder(const Instruction& instruction) {
    ImageSettings& settings = scope_.settings;
    const std::string path = TRY(expand(instruction.arguments));
    if (path.empty()) return fail("the folder's name is empty");
    settings.folder = absolute_path(settings.folder, path);
    if (settings.folder == "/") return {};
    std::vector<std::string>& argv = new_step(instruction, Step::Kind::folder).argv = {kCopier, "folder"};
    if (!settings.user.empty()) argv.insert(argv.end(), {"--chown", settings.user});
    argv.push_back(settings.folder);
    return {};
  }

  Result<> apply_copy_flag(const std::string& flag, const std::string& written, Step& step) {
    const std::string value = TRY(expand(written));
    if (flag == "from") {
      step.from = TRY(around_.find_source(written));
    } else if (flag == "link") {
      if (!value.empty() && value != "true" && value != "false") return fail("--link is true or false");
    } else if (!value.empty()) {
      const std::size_t digits = value.size() - std::min(value.find_first_not_of('0'), value.size());
      if (flag == "chmod" && (digits > 4 || value.find_first_not_of("01234567") != std::string::npos)) {
        return fail("--chmod takes an octal mode such as 755, not " + in_quotes(value));
      }
      step.argv.insert(step.argv.end(), {"--" + flag, value});
    }
    return {};
  }

  Result<> add_document(const HereDocument& document, Step& step) const {
    if (step.from) return fail("--from does not go with a here-document");
    if (document.name.contains('/')) return fail("a here-document's name cannot have a slash");
    std::string content = document.content;
    if (!document.is_quoted) content = TRY(substitute(content, visible_, '\\', Quotes::are_text));
    step.documents.emplace_back(document.name, std::move(content));
    return {};
  }

  Result<> add_sources(const std::vector<std::string>& words, Quotes quotes, Step& step) const {
    for (std::size_t index = 0; index < words.size(); ++index) {
      const std::string& word = words[index];
      if (word == "<<" || word == "<<-") ++index;
      if (word.starts_with("<<") && quotes == Quotes::are_syntax) continue;
      const std::string source = TRY(expand(word, quotes));
      if (is_remote(source)) {
        return fail("only local files can be added; fetch " + in_quotes(source) + " in a RUN");
      }
      if (source.empty()) return fail("the source " + in_quotes(word) + " is empty");
      const std::string path = absolute_path("/", source).substr(1);
      step.sources.push_back(path.empty() ? "." : path);
    }
    return {};
  }

  Result<> add_copy(const Instruction& instruction) {
    Step& step =
        new_step(instruction, instruction.keyword == Keyword::add ? Step::Kind::add : Step::Kind::copy);
    step.argv = {kCopier, "unpack"};
    for (const auto& [flag, value] : instruction.flags) TRY(apply_copy_flag(flag, value, step));

    std::vector<std::string> words =
        instruction.list.value_or(words_of(instruction.arguments, around_.escape));
    const Quotes quotes = instruction.list ? Quotes::are_text : Quotes::are_syntax;
    if (words.size() < 2 || words.back().starts_with("<<")) {
      return fail("give a source and then a destination");
    }
    const std::string destination = TRY(expand(words.back(), quotes));
    words.pop_back();
    TRY(add_sources(words, quotes, step));
    for (const HereDocument& document : instruction.documents) TRY(add_document(document, step));

    const std::string last_name = destination.substr(destination.rfind('/') + 1);
    if (!last_name.empty() && last_name != "." && last_name != "..") step.argv.emplace_back("--or-file");
    step.argv.push_back(absolute_path(scope_.settings.folder, destination));
    return {};
  }

  Result<> set_variable(std::string_view name, std::string_view value) {
    const std::string expanded_name = TRY(expand(name));
    scope_.settings.variables[expanded_name] = TRY(expand(value));
    return {};
  }

  Result<> set_variables(const Instruction& instruction) {
    std::string_view rest = instruction.arguments;
    if (const std::string name = take_word(rest, around_.escape); !name.contains('=') && !rest.empty()) {
      return set_variable(name, rest);
    }
    for (const std::string& word : words_of(instruction.arguments, around_.escape)) {
      const std::size_t equals = word.find('=');
      if (equals == std::string::npos || equals == 0) {
        return fail("ENV takes NAME=VALUE, not " + in_quotes(word));
      }
      TRY(set_variable(word.substr(0, equals), word.substr(equals + 1)));
    }
    return {};
  }

  Result<> declare_arguments(const Instruction& instruction) {
    for (const std::string& word : words_of(instruction.arguments, around_.escape)) {
      const std::string name = word.substr(0, word.find('='));
      if (name.empty()) return fail("ARG takes NAME or NAME=VALUE, not " + in_quotes(word));
      if (around_.given_arguments.contains(name)) {
        scope_.arguments[name] = around_.given_arguments.at(name);
      } else if (name != word) {
        scope_.arguments[name] = TRY(expand(word.substr(name.size() + 1)));
      } else if (around_.global_arguments.contains(name)) {
        scope_.arguments[name] = around_.global_arguments.at(name);
      }
    }
    return {};
  }

  const Surroundings& around_;
  Scope& scope_;
  Variables visible_;  // as they were before the instruction
  std::vector<Step> steps_;
  bool has_own_command_ = false;
};

}  // namespace

Result<std::vector<Step>> plan_steps(std::span<const Instruction> instructions,
                                     const Surroundings& surroundings, Scope& scope) {
  StagePlanner planner(surroundings, scope);
  for (const Instruction& instruction : instructions) {
    TRY(during(instruction.origin.place(), planner.add(instruction)));
  }
  return planner.take_steps();
}

}  // namespace sandboxd::build
