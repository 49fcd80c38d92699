#pragma once

#include <functional>
#include <map>
#include <memory>

#include "contract/plan.h"
#include "loop/event_loop.h"

namespace sandboxd {

// What a job needs of the host, and how much its caller may have under its policy.
struct Demand {
  uid_t caller = 0;
  std::string policy;
  std::uint64_t millicpus = 0, memory_mib = 0, queued_bytes = 0;
  std::size_t most_running = 0, most_queued = 0;
};

// Each part goes back to the budget when its last holder lets go.
struct Grant {
  std::shared_ptr<void> cpus, memory;
};

// The queue. Jobs start only while all that they were granted fits the budget, so none is slowed into a
// timeout. The caller who holds the fewest CPUs goes next, and no job overtakes that one's.
class Admission {
 public:
  explicit Admission(EventLoop& loop) : loop_(loop) {}

  void set_budget(Budget budget);
  Checked<> check_room(const Demand& demand) const;
  // Tickets rise. `start` may be called before this returns.
  void enqueue(std::uint64_t ticket, const Demand& demand, std::function<void(Grant)> start);
  void withdraw(std::uint64_t ticket, const Demand& demand);
  [[nodiscard]] Json stats() const;

 private:
  struct Waiting {
    Demand demand;
    std::function<void(Grant)> start;
  };
  // One caller's jobs under one policy.
  struct Lane {
    std::map<std::uint64_t, Waiting> waiting;
    std::size_t running = 0;
  };
  struct Account {
    std::map<std::string, Lane> lanes;
    std::uint64_t millicpus = 0, queued_bytes = 0, last_turn = 0;
  };

  [[nodiscard]] bool fits(const Demand& demand) const;
  Lane* next_lane();
  Grant grant(const Demand& demand);
  void admit();
  void admit_soon();

  EventLoop& loop_;
  std::map<uid_t, Account> accounts_;
  std::uint64_t budget_millicpus_ = 0, budget_memory_mib_ = 0, millicpus_ = 0, memory_mib_ = 0, turns_ = 0;
  std::size_t queued_ = 0, running_ = 0;
};

}  // namespace sandboxd
