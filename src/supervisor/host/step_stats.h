#pragma once

#include <string_view>
#include <vector>

#include "base/codec/json_fwd.h"
#include "base/loop/event_loop.h"
#include "wire/steps.h"

namespace sandboxd {

// How long each step in the life of one pool's cells has taken.
class StepStats {
 public:
  // `step` is a literal.
  void add(std::string_view step, Clock::duration time);
  void add(const wire::Stopwatch& stopwatch);
  [[nodiscard]] Json to_json() const;

 private:
  struct Tally {
    std::string_view step;
    std::int64_t count = 0;
    Clock::duration total{}, max{};
  };
  std::vector<Tally> tallies_;  // in the order that they first happened
};

}  // namespace sandboxd
