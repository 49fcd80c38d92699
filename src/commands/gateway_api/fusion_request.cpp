#include <charconv>
#include <cmath>

#include "base/codec/text.h"
#include "commands/gateway_api/fusion.h"
#include "contract/job_files.h"

namespace sandboxd::gateway::fusion {
namespace {

constexpr double kDefaultTimeoutS = 10;
// verl waits for compile_timeout + run_timeout + 10 s. Two of those are left for the way there and back.
constexpr double kSpareS = 8;

// SandboxFusion takes names, not patterns.
std::string literal_glob(std::string_view path) {
  std::string glob;
  for (const char letter : path) {
    if (std::string_view("*?[\\").contains(letter)) glob += '\\';
    glob += letter;
  }
  return glob;
}

Checked<std::string> workspace_path(const Field& field, std::string_view path) {
  constexpr std::string_view kWorkspace = "/workspace/";
  if (path.starts_with(kWorkspace)) path.remove_prefix(kWorkspace.size());
  return clean_path(field, path, "/workspace");
}

// Pydantic also takes a boolean, or a string such as " +1_000 " or "inf", for a number.
Checked<double> lax_number(const Field& field, double fallback) {
  if (!field) return fallback;
  const Json& value = field.json();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  double number = value.is_number() ? value.get<double>() : std::nan("");
  if (value.is_string()) {
    std::string text(trimmed(value.get_ref<const std::string&>()));
    std::erase(text, '_');
    if (text.starts_with('+')) text.erase(0, 1);
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number).ptr != end) return field.must_be("a number");
  }
  if (std::isnan(number)) return field.must_be("a number");
  return std::clamp(number, -Terms::kUnbounded, Terms::kUnbounded);
}

// Graders send generous timeouts, so one above the policy's ceiling gets the ceiling.
Checked<> take_times(const Field& request, const Terms& terms, Translation& made) {
  constexpr double kMinS = 0.001;
  const double run_s =
      std::clamp(TRY(lax_number(request["run_timeout"], kDefaultTimeoutS)), kMinS, terms.max_wall_s);
  const double compile_s = TRY(lax_number(request["compile_timeout"], kDefaultTimeoutS));
  made.job["limits"]["wall_s"] = json_number(run_s);
  Options& options = made.options;
  options.max_run_s = run_s;
  if (options.language == "cpp") {
    options.compile_timeout_s = compile_s;
    options.max_run_s = std::clamp(compile_s + run_s, run_s, terms.max_wall_s);
    made.job["grading"]["total_s"] = json_number(options.max_run_s);
  }
  options.max_wait_s = compile_s + run_s + kSpareS - options.max_run_s;
  return {};
}

Checked<> take_sizes(const Field& request, const Terms& terms, Json& limits) {
  constexpr double kMinMib = 16;
  if (terms.max_output_kib) limits["output_kib"] = json_number(*terms.max_output_kib);
  const double asked_mib = TRY(lax_number(request["memory_limit_MB"], -1));
  if (asked_mib <= 0) return {};
  const double memory_mib = std::max(std::ceil(asked_mib), kMinMib);
  limits["memory_mib"] = json_number(memory_mib);
  // As SandboxFusion does, and solutions that recurse deeply count on it.
  if (terms.max_stack_mib) limits["stack_mib"] = json_number(std::min(memory_mib, *terms.max_stack_mib));
  return {};
}

// Adds the command that SandboxFusion runs for the language, and gives the name of the file that it reads.
std::string add_command(const std::string& language, Json& job) {
  if (language == "cpp") {
    constexpr const char* kSource = "__run_code__.cpp";
    job["grading"]["build"] = Json::array({"g++", "-std=c++17", kSource, "-o", "test", "-lpthread"});
    job["argv"] = Json::array({"./test"});
    return kSource;
  }
  std::string file = language == "bash" ? "__run_code__.sh" : "__run_code__.py";
  job["argv"] = Json::array({language == "python" ? "python3" : language, file});
  return file;
}

// SandboxFusion gives the code a name of its own, so main.py is the caller's to use.
Checked<> take_code_and_files(const Field& request, Translation& made) {
  const auto is_main = [](const auto& fetched) { return fetched.second == "main.py"; };
  bool is_main_taken = std::ranges::any_of(made.options.fetched, is_main);
  Json::object_t files;
  for (const Field& file : TRY(request["files"].members())) {
    if (!file) continue;
    const std::string path = TRY(workspace_path(file, file.key()));
    is_main_taken = is_main_taken || path == "main.py";
    files.emplace_back(path, Json{{"base64", TRY(file.text())}});
  }
  const Field code = request["code"];
  if (!code || !code.json().is_string()) return code.must_be("a string");
  if (is_main_taken || made.options.language != "python") {
    files.emplace_back(add_command(made.options.language, made.job), code.json());
  } else {
    made.job["code"] = code.json();
  }
  made.job["files"] = std::move(files);
  return {};
}

// A program that is built first runs as the job's one case.
Checked<> take_input(const Field& input, Translation& made) {
  Json& reader = made.options.compile_timeout_s ? (made.job["cases"][0] = Json::object()) : made.job;
  if (!input) return {};
  if (!input.json().is_string()) return input.must_be("a string");
  reader["stdin"] = input.json();
  return {};
}

Checked<std::string> parse_language(const Field& field, const Terms& terms) {
  constexpr std::array kLanguages{"python", "pytest", "bash", "cpp"};
  std::string language = TRY(field.text());
  if (std::ranges::count(kLanguages, language) == 0) {
    return field.wrong("cannot be " + in_quotes(language) +
                       R"(; sandboxd runs only "python", "pytest", "bash" and "cpp")");
  }
  if (language == "cpp" && !terms.can_build) {
    return field.wrong(R"(cannot be "cpp" here: that needs a daemon that runs test cases, and a policy that )"
                       "allows subprocesses and native code; see sbx serve --policy grading");
  }
  return language;
}

}  // namespace

// Unknown fields are ignored, as SandboxFusion does.
Checked<Translation> translate(const Json& request, const Terms& terms) {
  const Field root(request, "the request");
  if (!request.is_object()) return root.must_be("an object");
  Translation made;
  made.options.language = TRY(parse_language(root["language"], terms));
  // Or the files would go to the image's WORKDIR, away from the code.
  if (terms.is_writable) made.job["cwd"] = "/workspace";
  TRY(take_times(root, terms, made));
  TRY(take_sizes(root, terms, made.job["limits"]));
  for (const Field& item : TRY(root["fetch_files"].items(256))) {
    std::string name = TRY(item.text());
    std::string path = TRY(workspace_path(item, name));
    const auto earlier =
        std::ranges::find(made.options.fetched, path, [](const auto& each) { return each.second; });
    const bool is_repeated = earlier != made.options.fetched.end();
    // The answer would hold the file once for each name.
    if (is_repeated && earlier->first != name) {
      return item.wrong("names the same file as " + in_quotes(earlier->first));
    }
    if (is_repeated || path.empty()) continue;
    made.job["outputs"].push_back(literal_glob(path));
    made.options.fetched.emplace_back(std::move(name), std::move(path));
  }
  TRY(take_code_and_files(root, made));
  TRY(take_input(root["stdin"], made));
  return made;
}

}  // namespace sandboxd::gateway::fusion
