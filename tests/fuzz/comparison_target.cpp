// A case's output. The input is what is expected, a NUL, and the output.

#include "base/codec/json.h"
#include "contract/comparison.h"
#include "targets.h"

namespace sandboxd {
namespace {

// The verdict must not depend on how the output is cut.
bool output_passes(std::string_view expected, std::string_view output, Compare how,
                   std::optional<double> tolerance = std::nullopt) {
  const auto whole = compare_with(expected, how, tolerance);
  const auto cut = compare_with(expected, how, tolerance);
  whole->add(output);
  const std::size_t piece = 1 + (output.size() % 7);
  for (std::size_t at = 0; at < output.size(); at += piece) cut->add(output.substr(at, piece));
  const bool passes = whole->finish();
  require(cut->finish() == passes);
  return passes;
}

void require_same_as_nlohmann(std::string_view expected, std::string_view output, bool passes) {
  const auto wanted = parse_json(expected);
  const auto found = parse_json(output);
  // It rounds large integers, so it may find two values equal that are not.
  if (wanted && found && passes) require(*wanted == *found);
}

}  // namespace

void fuzz_comparison(std::string_view bytes) {
  const std::string_view expected = bytes.substr(0, bytes.find('\0'));
  const std::string_view output = bytes.substr(std::min(expected.size() + 1, bytes.size()));
  require(output_passes(expected, output, Compare::exact) == (expected == output));
  const bool by_lines = output_passes(expected, output, Compare::lines);
  const bool by_tokens = output_passes(expected, output, Compare::tokens);
  const bool by_near_tokens = output_passes(expected, output, Compare::tokens, 1e-3);
  require((!by_lines || by_tokens) && (!by_tokens || by_near_tokens));

  if (!is_comparable_json(expected)) return;
  const bool by_json = output_passes(expected, output, Compare::json);
  const bool by_near_json = output_passes(expected, output, Compare::json, 1e-3);
  require(!by_json || (by_near_json && is_comparable_json(output)));
  require_same_as_nlohmann(expected, output, by_json);
}

}  // namespace sandboxd
