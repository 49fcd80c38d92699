#include "supervisor/host/step_stats.h"

#include <algorithm>

#include "base/codec/json.h"

namespace sandboxd {
namespace {

constexpr std::array kNames{"cgroup",         "namespaces", "mounts",  "loopback",
                            "landlock_rules", "streams",    "fork",    "join",
                            "user_namespace", "privileges", "seccomp", "inspect"};
static_assert(kNames.size() == wire::kSteps);

}  // namespace

void StepStats::add(std::string_view step, Clock::duration time) {
  const auto found = std::ranges::find(tallies_, step, &Tally::step);
  Tally& tally = found != tallies_.end() ? *found : tallies_.emplace_back(step);
  ++tally.count;
  tally.total += time;
  tally.max = std::max(tally.max, time);
}

void StepStats::add(const wire::Stopwatch& stopwatch) {
  for (std::size_t step = 0; step < wire::kSteps; ++step) {
    add(kNames.at(step), std::chrono::nanoseconds(stopwatch.step_ns.at(step)));
  }
}

Json StepStats::to_json() const {
  Json steps = Json::object();
  for (const Tally& tally : tallies_) {
    steps[tally.step] = {
        {"count", tally.count}, {"mean_ms", in_ms(tally.total / tally.count)}, {"max_ms", in_ms(tally.max)}};
  }
  return steps;
}

}  // namespace sandboxd
