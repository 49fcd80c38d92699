#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "contract/outcome.h"

namespace sandboxd {

// Counts since the daemon started. No label has a value that a caller can make up.
class Metrics {
 public:
  void count_finished(const Caller& caller, const Plan& plan, const Outcome& outcome);
  // `policy` is empty unless there is one of that name.
  void count_refused(const std::string& policy, Reason reason);

  // `finished` and `refused` of daemon.stats.
  [[nodiscard]] Json totals() const;
  // Each is {name, type, help, samples}. `load` is the rest of daemon.stats. A caller who is not an admin
  // gets only its own CPU and GPU time.
  [[nodiscard]] Json families(const Json& load, const Catalog& catalog, const Caller& caller) const;

 private:
  struct Histogram {
    void add(double value, std::span<const double> bounds);
    [[nodiscard]] Json to_json(std::span<const double> bounds) const;

    std::vector<std::uint64_t> counts;  // the last is of those past every bound
    double sum = 0;
  };
  using Counts = std::map<std::string, std::uint64_t>;
  struct OfPolicy {
    Counts statuses, refusals, denials;
    Histogram queue, start, memory;
  };

  struct OfCaller {
    std::string user;
    double cpu_seconds = 0, gpu_seconds = 0;
  };

  std::map<std::string, OfPolicy> policies_;
  std::map<CallerId, OfCaller> callers_;
};

std::string prometheus_text(const Json& families);

}  // namespace sandboxd
