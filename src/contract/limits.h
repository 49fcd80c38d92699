#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "contract/field.h"

namespace sandboxd {

enum class Limit : std::uint8_t {
  wall_s,
  cpu_s,
  memory_mib,
  cpus,
  processes,
  disk_mib,
  output_kib,
  artifacts_mib,
  stack_mib
};
inline constexpr std::array kAllLimits{Limit::wall_s,     Limit::cpu_s,         Limit::memory_mib,
                                       Limit::cpus,       Limit::processes,     Limit::disk_mib,
                                       Limit::output_kib, Limit::artifacts_mib, Limit::stack_mib};
std::string name_of(Limit limit);

// Each in the unit of its name. In a plan, only cpu_s can be unset.
class Limits {
 public:
  static Limits defaults();
  static Checked<Limits> parse(const Field& field);

  std::optional<double>& operator[](Limit limit) { return values_.at(std::to_underlying(limit)); }
  const std::optional<double>& operator[](Limit limit) const { return values_.at(std::to_underlying(limit)); }
  // Infinite where unset.
  [[nodiscard]] double of(Limit limit) const;
  // Rounded up. The limit must be set.
  [[nodiscard]] std::uint64_t whole(Limit limit) const;
  [[nodiscard]] std::uint64_t millicpus() const;
  [[nodiscard]] Json to_json() const;

 private:
  std::array<std::optional<double>, kAllLimits.size()> values_;
};

}  // namespace sandboxd
