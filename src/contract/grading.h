#pragma once

#include <optional>
#include <string>
#include <vector>

#include "contract/comparison.h"
#include "contract/limits.h"

namespace sandboxd {

inline constexpr std::size_t kMaxCases = 10'000;

struct TestCase {
  bool is_call = false;
  std::string input;  // its stdin, or the expression of a call
  std::vector<std::string> arguments;
  std::optional<std::string> expected;

  [[nodiscard]] std::size_t expected_bytes() const { return expected ? expected->size() : 0; }
  // More than any right answer needs.
  [[nodiscard]] std::size_t max_output_bytes(const Limits& limits) const;
};

// A job's `cases` and `grading`.
struct Grading {
  std::vector<TestCase> cases;
  std::optional<Compare> compare;
  std::optional<double> tolerance;
  std::optional<std::string> checker;
  std::vector<std::string> build;  // empty if there is none
  bool stops_at_failure = false;
  std::optional<double> total_s;
  std::string cases_sha256, checker_sha256, build_sha256;  // each empty where there is none

  [[nodiscard]] Compare comparison_for(const TestCase& test) const {
    return compare.value_or(test.is_call ? Compare::json : Compare::lines);
  }
};

std::string_view name_of(Compare compare);

struct Job;
// `root` is the job, whose program has been parsed into `job`. It has `cases` or `grading`.
Checked<Grading> parse_grading(const Field& root, const Job& job);

}  // namespace sandboxd
