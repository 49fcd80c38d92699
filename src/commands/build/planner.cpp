#include "commands/build/planner.h"

#include <algorithm>
#include <span>

#include "base/sys/files.h"
#include "commands/build/stage_planner.h"
#include "commands/build/words.h"

namespace sandboxd::build {
namespace {

#ifdef __aarch64__
constexpr std::string_view kArchitecture = "arm64", kMachine = "aarch64", kBaseVariant = "v8";
#else
constexpr std::string_view kArchitecture = "amd64", kMachine = "x86_64", kBaseVariant = "v1";
#endif

Variables platform_arguments() {
  Variables arguments;
  for (const std::string side : {"BUILD", "TARGET"}) {
    arguments[side + "PLATFORM"] = "linux/" + std::string(kArchitecture);
    arguments[side + "OS"] = "linux";
    arguments[side + "ARCH"] = kArchitecture;
    arguments[side + "VARIANT"] = "";
  }
  return arguments;
}

Result<> check_platform(const std::string& platform) {
  std::vector<std::string> parts = split(lower_case(platform), '/');
  if (!parts.empty() && parts.front() == "linux") parts.erase(parts.begin());
  if (!parts.empty() && parts.back() == kBaseVariant) parts.pop_back();
  if (parts.empty() || (parts.size() == 1 && (parts[0] == kArchitecture || parts[0] == kMachine))) return {};
  return fail("the platform " + in_quotes(platform) + " is not this host's, linux/" +
              std::string(kArchitecture));
}

// A stage as it is written.
struct Section {
  std::string name;  // in lower case, or empty
  std::string base;
  std::span<const Instruction> instructions;  // FROM is the first
};

// Finds the stages, and plans those that the target needs.
class Planner {
 public:
  Planner(const Dockerfile& file, const PlanOptions& options) : file_(file), options_(options) {}

  Result<BuildPlan> plan() {
    TRY(find_sections());
    const auto target = options_.target.empty() ? sections_.size() - 1 : section_named(options_.target);
    if (!target) return fail("there is no stage " + in_quotes(options_.target));

    // A stage uses only earlier ones, so going backwards finds all that are needed. Planning one takes the
    // settings of its base, so that goes forwards.
    std::set<std::size_t> needed{*target};
    for (std::size_t index = *target + 1; index-- > 0;) {
      if (needed.contains(index)) TRY(add_needs(index, needed));
    }
    for (const std::size_t index : needed) TRY(plan_section(index));
    find_unused_arguments();
    return std::move(plan_);
  }

 private:
  Result<> find_sections() {
    const std::span<const Instruction> all = file_.instructions;
    const auto is_from = [](const Instruction& instruction) { return instruction.keyword == Keyword::from; };
    auto start = std::ranges::find_if(all, is_from);
    Scope preamble{.arguments = platform_arguments()};
    TRY(plan_steps({all.begin(), start}, {file_.escape, options_.arguments, global_}, preamble));
    global_ = std::move(preamble.arguments);
    while (start != all.end()) {
      const auto end = std::find_if(start + 1, all.end(), is_from);
      TRY(during(start->origin.place(), add_section({start, end})));
      start = end;
    }
    return {};
  }

  Result<> add_section(std::span<const Instruction> instructions) {
    const std::vector<std::string> words = words_of(instructions.front().arguments, file_.escape);
    const bool has_name = words.size() == 3 && lower_case(words[1]) == "as";
    if (words.size() != 1 && !has_name) return fail("FROM takes IMAGE, or IMAGE AS NAME");
    Section section{.name = has_name ? lower_case(words[2]) : "", .instructions = instructions};
    if (has_name && section_named(section.name)) return fail("two stages are named " + in_quotes(words[2]));
    section.base = TRY(substitute(words[0], global_, file_.escape));
    if (section.base.empty()) return fail("the image's name " + in_quotes(words[0]) + " is empty");
    sections_.push_back(std::move(section));
    return {};
  }

  [[nodiscard]] std::optional<std::size_t> section_named(const std::string& name) const {
    const auto found = std::ranges::find(sections_, lower_case(name), &Section::name);
    if (name.empty() || found == sections_.end()) return std::nullopt;
    return found - sections_.begin();
  }

  // In "FROM debian AS debian" the first is an image.
  [[nodiscard]] std::optional<std::size_t> base_section(std::size_t index) const {
    const auto found = section_named(sections_[index].base);
    return found && *found < index ? found : std::nullopt;
  }

  // Nothing if `name` is that of an image.
  Result<std::optional<std::size_t>> copied_section(const std::string& name, std::size_t index) const {
    if (name.contains('$')) return fail("--from takes no variables; name the image in a FROM of its own");
    const bool is_number = name.find_first_not_of("0123456789") == std::string::npos;
    const std::optional<std::size_t> found =
        is_number ? leading_number(name).value_or(index) : section_named(name);
    if (found && *found >= index) return fail("the stage " + in_quotes(name) + " must come before this one");
    return found;
  }

  Result<> add_needs(std::size_t index, std::set<std::size_t>& needed) const {
    if (const auto base = base_section(index)) needed.insert(*base);
    for (const Instruction& instruction : sections_[index].instructions) {
      if (!instruction.flags.contains("from")) continue;
      const auto copied =
          TRY(during(instruction.origin.place(), copied_section(instruction.flags.at("from"), index)));
      if (copied) needed.insert(*copied);
    }
    return {};
  }

  Result<Source> source_of(std::optional<std::size_t> section, const std::string& reference) const {
    if (section) return planned_.at(*section);
    return TRY(options_.find_base(reference));
  }

  Result<Source> base_of(std::size_t index) const {
    const Instruction& from = sections_[index].instructions.front();
    if (from.flags.contains("platform")) {
      TRY(check_platform(TRY(substitute(from.flags.at("platform"), global_, file_.escape))));
    }
    return source_of(base_section(index), sections_[index].base);
  }

  Result<> plan_section(std::size_t index) {
    const std::span<const Instruction> instructions = sections_[index].instructions;
    Source base = TRY(during(instructions.front().origin.place(), base_of(index)));
    const Base* image = std::get_if<Base>(&base);
    const auto find_source = [&](const std::string& name) -> Result<Source> {
      return source_of(TRY(copied_section(name, index)), name);
    };
    Scope scope = image != nullptr ? Scope{image->settings} : scopes_.at(std::get<std::size_t>(base));
    std::vector<Step> steps = TRY(
        plan_steps(instructions.subspan(1), {file_.escape, options_.arguments, global_, find_source}, scope));
    planned_[index] = plan_.stages.size();
    plan_.stages.push_back({std::move(base), std::move(steps), scope.settings});
    scopes_.push_back(std::move(scope));
    return {};
  }

  void find_unused_arguments() {
    for (const auto& [name, value] : options_.arguments) plan_.unused_arguments.insert(name);
    for (const Instruction& instruction : file_.instructions) {
      if (instruction.keyword != Keyword::arg) continue;
      for (const std::string& word : words_of(instruction.arguments, file_.escape)) {
        plan_.unused_arguments.erase(word.substr(0, word.find('=')));
      }
    }
  }

  const Dockerfile& file_;
  const PlanOptions& options_;
  Variables global_;  // the arguments before the first FROM
  std::vector<Section> sections_;
  std::map<std::size_t, std::size_t> planned_;  // each section's stage
  std::vector<Scope> scopes_;                   // at the end of each stage
  BuildPlan plan_;
};

}  // namespace

Result<BuildPlan> plan_build(const Dockerfile& file, const PlanOptions& options) {
  return Planner(file, options).plan();
}

}  // namespace sandboxd::build
