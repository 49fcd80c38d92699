#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

namespace sandboxd {

enum class Compare : std::uint8_t { exact, lines, tokens, json };

// Compares one output with what is expected, piece by piece as it arrives. The output is hostile: whatever it
// is, the work is linear in the two sizes, and the memory within a small multiple of the expected size.
class Comparison {
 public:
  virtual ~Comparison() = default;

  virtual void add(std::string_view piece) = 0;
  // Once, after the last piece.
  [[nodiscard]] virtual bool finish() = 0;
};

// `expected` must outlive the comparison. Under Compare::json it must pass is_comparable_json().
std::unique_ptr<Comparison> compare_with(std::string_view expected, Compare how,
                                         std::optional<double> tolerance);
// Whether Compare::json can read it.
bool is_comparable_json(std::string_view text);

}  // namespace sandboxd
