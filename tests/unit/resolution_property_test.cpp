// Random jobs against random policies, from fixed seeds. The oracle reads the JSON, not the parsed structs.

#include <gtest/gtest.h>

#include <random>

#include "base/codec/json.h"
#include "contract/plan.h"

namespace sandboxd {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  bool one_in(unsigned odds) { return engine_() % odds == 0; }

  Json some_of(std::initializer_list<Json> choices) {
    Json chosen = Json::array();
    for (const Json& choice : choices) {
      if (one_in(2)) chosen.push_back(choice);
    }
    return chosen;
  }

  Json limits(unsigned odds) {
    constexpr std::array kAmounts{1, 16, 30, 64, 65, 512, 2048};
    Json limits = Json::object();
    for (const Limit limit : kAllLimits) {
      if (one_in(odds)) limits[name_of(limit)] = kAmounts.at(engine_() % kAmounts.size());
    }
    return limits;
  }

  Json policy() {
    Json policy{{"image", "a"},
                {"limits", limits(6)},
                {"max_limits", limits(2)},
                {"env", {{"allow", some_of({"A", "B*"})}}}};
    for (const Json& name : some_of({"one", "two"})) {
      policy["datasets"][name.get<std::string>()] = {{"path", "/srv"}};
    }
    if (one_in(3)) policy["callers"] = {{"users", some_of({1000, "bob"})}, {"groups", some_of({"staff", 7})}};
    return policy;
  }

  Json job() {
    Json job{{"code", ""},
             {"limits", limits(6)},
             {"datasets", one_in(2) ? some_of({"one", "./two/part"}) : Json::array()}};
    for (const Json& name : one_in(2) ? some_of({"A", "AB", "BA"}) : Json::array()) {
      job["env"][name.get<std::string>()] = "";
    }
    return job;
  }

 private:
  std::mt19937 engine_;
};

bool has(const Json& list, const Json& item) {
  return std::ranges::count(list.get_ref<const Json::array_t&>(), item) > 0;
}

double ceiling_of(const Json& policy, Limit limit) {
  const std::string name = name_of(limit);
  double usual = policy["limits"].value(name, Limits::defaults().of(limit));
  if (limit == Limit::stack_mib) {
    const double memory = policy["limits"].value("memory_mib", Limits::defaults().of(Limit::memory_mib));
    usual = std::max(usual, policy["max_limits"].value("memory_mib", memory));
  }
  return policy["max_limits"].value(name, usual);
}

bool allows(Json policy, Json job) {
  if (policy.contains("callers") && !has(policy["callers"]["users"], 1000) &&
      !has(policy["callers"]["groups"], "staff")) {
    return false;
  }
  for (const Limit limit : kAllLimits) {
    if (job["limits"].value(name_of(limit), 0.0) > ceiling_of(policy, limit)) return false;
  }
  const Json& globs = policy["env"]["allow"];
  const Json& env = job["env"];
  if (env.contains("AB") || (env.contains("A") && !has(globs, "A")) ||
      (env.contains("BA") && !has(globs, "B*"))) {
    return false;
  }
  return (!has(job["datasets"], "one") || policy["datasets"].contains("one")) &&
         (!has(job["datasets"], "./two/part") || policy["datasets"].contains("two"));
}

void expect_granted_as_asked(const Plan& plan, const Json& policy, const Json& job) {
  for (const Limit limit : kAllLimits) {
    const double granted = plan.limits.of(limit);
    EXPECT_LE(granted, ceiling_of(policy, limit));
    EXPECT_EQ(granted, job["limits"].value(name_of(limit), granted));
  }
}

TEST(Resolution, AJobGetsWhatItAsksForIfItsPolicyAllowsAndOtherwiseNothing) {
  const Caller caller{1000, "alice", {"50", "staff"}};
  std::array<int, 2> refused_and_granted{};
  for (unsigned seed = 0; seed < 20'000 && !HasFailure(); ++seed) {
    Dice dice(seed);
    const Json policy = dice.policy();
    const Json asked = dice.job();
    SCOPED_TRACE(to_text({{"seed", seed}, {"policy", policy}, {"job", asked}}));
    const auto catalog =
        Catalog::decode(Catalog::encode({"{}"}, {4, 4096}, {{.name = "default", .text = to_text(policy)}}));
    auto job = parse_job(asked);
    if (!catalog || !job) continue;

    const auto plan = resolve(std::move(*job), caller, *catalog);
    EXPECT_EQ(plan.has_value(), allows(policy, asked));
    if (plan) expect_granted_as_asked(*plan, policy, asked);
    ++refused_and_granted.at(plan ? 1 : 0);
  }
  EXPECT_GT(std::ranges::min(refused_and_granted), 1000);
}

}  // namespace
}  // namespace sandboxd
