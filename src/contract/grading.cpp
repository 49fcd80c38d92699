#include "contract/grading.h"

#include <algorithm>
#include <array>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/sys/files.h"
#include "contract/job.h"

namespace sandboxd {
namespace {

// In the order of Compare.
constexpr std::array<std::string_view, 4> kCompareNames{"exact", "lines", "tokens", "json"};

Checked<> parse_rules(const Field& field, Grading& grading) {
  TRY(field.has_only({"compare", "tolerance", "checker", "build", "stop_at_failure", "total_s"}));
  if (field["compare"]) {
    const std::string name = TRY(field["compare"].one_of({kCompareNames.begin(), kCompareNames.end()}, {}));
    grading.compare = static_cast<Compare>(std::ranges::find(kCompareNames, name) - kCompareNames.begin());
  }
  if (field["tolerance"]) grading.tolerance = TRY(field["tolerance"].number(0, 1e9));
  if (field["checker"]) {
    for (const char* name : {"compare", "tolerance"}) {
      if (field[name]) return field[name].wrong("cannot go together with checker, which does the comparing");
    }
    const std::string& checker = grading.checker.emplace(TRY(parse_content(field["checker"])));
    grading.checker_sha256 = sha256(checker);
  }
  if (field["build"]) {
    Job build;
    TRY(parse_argv(field["build"], build));
    grading.build = std::move(build.arguments);
    grading.build_sha256 = std::move(build.code_sha256);
  }
  grading.stops_at_failure = TRY(field["stop_at_failure"].flag(false));
  if (field["total_s"]) grading.total_s = TRY(field["total_s"].number(0.001, 1e9));
  return {};
}

Checked<TestCase> parse_case(const Field& field, const Job& job) {
  if (!field) return field.must_be("an object");
  TRY(field.has_only({"stdin", "args", "call", "expect"}));
  const Field call = field["call"];
  const Field input = field["stdin"];
  const Field arguments = field["args"];
  const Field expected = field["expect"];
  TestCase test{.is_call = static_cast<bool>(call)};
  if (call && (input || arguments)) {
    return (input ? input : arguments).wrong("cannot go together with call; give one of the two");
  }
  if (call && job.is_command) return call.wrong("goes only with code, which it imports");
  if (call) test.input = TRY(call.text());
  if (input) test.input = TRY(parse_content(input));
  test.arguments = TRY(parse_arguments(arguments));
  if (expected) test.expected = TRY(parse_content(expected));
  return test;
}

// A mistake in the test data must not look like a wrong answer.
Checked<> check_comparable(const Field& field, const TestCase& test, const Grading& grading) {
  if (!test.expected || grading.checker) return {};
  const Compare compare = grading.comparison_for(test);
  if (compare == Compare::json && !is_comparable_json(*test.expected)) {
    return field["expect"].wrong(
        R"(is compared as JSON, but is not JSON; write true, null and "text" where Python has True, None and 'text')");
  }
  if (grading.tolerance && compare != Compare::json && compare != Compare::tokens) {
    return field.wrong("is compared as " + in_quotes(name_of(compare)) +
                       R"(, to which grading.tolerance does not apply; set grading.compare to "tokens")");
  }
  return {};
}

// Each part follows its name and its length, so that no two lists give the same bytes.
std::string sha256_of(const std::vector<TestCase>& cases) {
  Sha256 hash;
  const auto add = [&](const char* name, std::string_view part) {
    hash.add(name + (" " + std::to_string(part.size())) + "\n");
    hash.add(part);
  };
  for (const TestCase& test : cases) {
    add(test.is_call ? "call" : "stdin", test.input);
    for (const std::string& argument : test.arguments) add("arg", argument);
    if (test.expected) add("expect", *test.expected);
  }
  return hash.finish();
}

}  // namespace

std::size_t TestCase::max_output_bytes(const Limits& limits) const {
  return (limits.whole(Limit::output_kib) * kKiB) + (2 * expected_bytes());
}

std::string_view name_of(Compare compare) { return kCompareNames.at(std::to_underlying(compare)); }

Checked<Grading> parse_grading(const Field& root, const Job& job) {
  const Field cases = root["cases"];
  if (job.is_session()) return root[cases ? "cases" : "grading"].wrong("does not go with a session");
  if (!cases) return root["grading"].wrong("goes only with cases");
  if (root["stdin"]) return root["stdin"].wrong("cannot go together with cases; give each case its own");
  Grading grading;
  TRY(parse_rules(root["grading"], grading));
  for (const Field& item : TRY(cases.items(kMaxCases))) {
    grading.cases.push_back(TRY(parse_case(item, job)));
    TRY(check_comparable(item, grading.cases.back(), grading));
  }
  if (grading.cases.empty()) return cases.wrong("is empty, so any program would pass");
  grading.cases_sha256 = sha256_of(grading.cases);
  return grading;
}

}  // namespace sandboxd
