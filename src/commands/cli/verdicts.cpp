#include "commands/cli/verdicts.h"

#include <cmath>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/difference.h"
#include "commands/cli/readable.h"
#include "commands/common/causes.h"
#include "commands/common/terminal.h"
#include "contract/grading.h"

namespace sandboxd::cli {
namespace {

std::string short_line(std::string_view text) {
  constexpr std::size_t kMaxBytes = 100;
  const std::string_view kept = without_partial_end(text.substr(0, std::min(text.find('\n'), kMaxBytes)));
  return all_visible(kept) + (kept.size() < text.size() ? "..." : "");
}

std::string_view last_line_of(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  return text.substr(text.rfind('\n') + 1);
}

Compare comparison_of(const Json& grading, const Json& test) {
  for (const Compare how : {Compare::exact, Compare::lines, Compare::tokens, Compare::json}) {
    if (grading["compare"] == name_of(how)) return how;
  }
  return test.value("call", Json()).is_null() ? Compare::lines : Compare::json;
}

std::string why_wrong(const Json& ended, const Json& test, const Json& grading) {
  const std::string output = stream_of(ended, "output");
  if (!grading["checker_sha256"].is_null()) return "the checker did not accept " + excerpt(output);
  const auto expected = test.contains("expect") ? from_content(test["expect"]) : std::nullopt;
  if (!expected) return "got " + excerpt(output);
  WrongOutput wrong{*expected, output, ended.value("output_truncated", false), comparison_of(grading, test)};
  if (grading["tolerance"].is_number()) wrong.tolerance = grading["tolerance"].get<double>();
  // What is cut is two equal halves around a marker, which is shorter than this.
  constexpr std::size_t kMarkerBytes = 64;
  if (wrong.is_cut) {
    wrong.output = wrong.output.substr(0, (output.size() - std::min(output.size(), kMarkerBytes)) / 2);
  }
  return first_difference(wrong);
}

std::string detail_of(const Json& ended, const Json& test, const Json& grading) {
  const std::string verdict = ended["verdict"];
  if (verdict == "wrong") return why_wrong(ended, test, grading);
  if (verdict == "passed" && ended.contains("output")) return "output " + excerpt(stream_of(ended, "output"));
  if (verdict != "error" && verdict != "signaled") return {};
  if (ended.contains("exception")) {
    const std::string message = ended["exception"]["message"];
    return short_line(in_words(ended["exception"]["type"]) + (message.empty() ? "" : ": " + message));
  }
  const std::string errors = stream_of(ended, "stderr");
  return (ended.contains("signal") ? in_words(ended["signal"])
                                   : "exit code " + in_words(ended.value("exit_code", Json()))) +
         (errors.empty() ? "" : ": " + short_line(last_line_of(errors)));
}

// To one decimal, and empty where the case has no such figure.
std::string figure_of(const Json& ended, const char* name, double unit) {
  if (ended["verdict"] == "skipped" || !ended.contains(name)) return {};
  const long long tenths = std::llround(ended[name].get<double>() * 10 / unit);
  return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10);
}

}  // namespace

Result<> print_verdicts(const Json& result, const Json& cases) {
  const Json& endings = result["cases"];
  if (endings.front()["verdict"] == "skipped") return {};
  const Json unknown = Json::object();
  std::vector<std::vector<std::string>> rows{{"CASE", "VERDICT", "WALL_MS", "CPU_MS", "MIB", ""}};
  for (std::size_t index = 0; index < endings.size(); ++index) {
    const Json& ended = endings[index];
    const Json& test = index < cases.size() ? cases[index] : unknown;
    rows.push_back({ended.value("name", std::to_string(index + 1)), ended["verdict"],
                    figure_of(ended, "wall_ms", 1), figure_of(ended, "cpu_ms", 1),
                    figure_of(ended, "peak_memory_bytes", kMiB),
                    detail_of(ended, test, result["contract"]["grading"])});
  }
  TRY(print_table(rows));
  // Only that of the first failure, since the others are mostly the same.
  if (result["exception"].is_null()) return {};
  return print(STDERR_FILENO, result["exception"]["traceback"].get<std::string>());
}

Result<> print_score(std::size_t passed, std::size_t count) {
  return print_line(std::to_string(passed) + " of " + std::to_string(count) + " passed");
}

bool has_verdict(const Json& result) {
  return result["status"] != "sandbox_error" && result["status"] != "cancelled" &&
         !has_cause(result, Cause::deadline);
}

}  // namespace sandboxd::cli
