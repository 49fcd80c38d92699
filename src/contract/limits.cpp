#include "contract/limits.h"

#include <cmath>
#include <limits>

#include "base/codec/json.h"

namespace sandboxd {
namespace {

struct Rule {
  const char* name;
  std::optional<double> usual;
  double least;
  bool is_whole;
};

// In the order of Limit.
constexpr std::array<Rule, kAllLimits.size()> kRules{{{"wall_s", 30, 0.001, false},
                                                      {"cpu_s", std::nullopt, 0.001, false},
                                                      {"memory_mib", 512, 16, true},
                                                      {"cpus", 1, 0.01, false},
                                                      {"processes", 64, 1, true},
                                                      {"disk_mib", 128, 1, true},
                                                      {"output_kib", 1024, 0, true},
                                                      {"artifacts_mib", 64, 0, true},
                                                      {"stack_mib", 8, 1, true}}};
// Keeps every product with a unit within 63 bits.
constexpr double kMaxLimit = 1e9;

const Rule& rule_of(Limit limit) { return kRules.at(std::to_underlying(limit)); }

}  // namespace

std::string name_of(Limit limit) { return rule_of(limit).name; }

Limits Limits::defaults() {
  Limits limits;
  for (const Limit limit : kAllLimits) limits[limit] = rule_of(limit).usual;
  return limits;
}

Checked<Limits> Limits::parse(const Field& field) {
  Limits limits;
  if (!field) return limits;
  Names names;
  for (const Rule& rule : kRules) names.emplace_back(rule.name);
  TRY(field.has_only(names));
  for (const Limit limit : kAllLimits) {
    const Rule& rule = rule_of(limit);
    const Field value = field[rule.name];
    if (!value) continue;
    if (rule.is_whole) TRY(value.whole(rule.least, kMaxLimit));
    limits[limit] = TRY(value.number(rule.least, kMaxLimit));
  }
  return limits;
}

double Limits::of(Limit limit) const {
  return (*this)[limit].value_or(std::numeric_limits<double>::infinity());
}

std::uint64_t Limits::whole(Limit limit) const {
  return static_cast<std::uint64_t>(std::ceil((*this)[limit].value_or(0)));
}

// Up, as the count of CPUs is, but not for an error in the last binary digit.
std::uint64_t Limits::millicpus() const {
  return static_cast<std::uint64_t>(std::ceil((of(Limit::cpus) * 1000) - 1e-9));
}

Json Limits::to_json() const {
  Json json = Json::object();
  for (const Limit limit : kAllLimits) {
    json[name_of(limit)] = (*this)[limit] ? json_number(of(limit)) : Json();
  }
  return json;
}

}  // namespace sandboxd
