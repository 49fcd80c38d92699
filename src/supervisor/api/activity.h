#pragma once

#include "supervisor/jobs/jobs.h"

namespace sandboxd {

// Answers daemon.top: the budget, and as much of the running and the waiting work as a caller may see.
class Activity {
 public:
  Activity(const Jobs& jobs, const Catalog& catalog) : jobs_(jobs), catalog_(catalog) {}

  // An answer that took long is given again for a while, so that no caller can keep the event loop to itself.
  Json seen_by(const Caller& caller);

 private:
  struct Kept {
    Json answer;
    Clock::time_point until;
  };

  [[nodiscard]] Json describe(const Caller& caller) const;

  const Jobs& jobs_;
  const Catalog& catalog_;
  std::map<CallerId, Kept> kept_;
};

}  // namespace sandboxd
