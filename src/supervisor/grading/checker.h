#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "supervisor/grading/evaluator.h"
#include "supervisor/run/cell_lease.h"

namespace sandboxd {

// A job's checker. It is the code of a cell of its own, and each check is a call there.
class Checker {
 public:
  // None may destroy this.
  struct Events {
    std::function<void()> loaded;
    // `trouble` is what kept it from answering, if anything did.
    std::function<void(std::size_t index, bool passes, const std::string& trouble)> checked;
    std::function<void(Ending ending)> failed;  // it did not load, or its cell is lost
    std::function<void(const char* type, Json facts)> audit;
  };

  // `order` is the job's.
  Checker(EventLoop& loop, Work::Order order, Events events);

  [[nodiscard]] bool has_loaded() const { return has_loaded_; }
  void check(std::size_t index, std::string call);
  [[nodiscard]] std::size_t waiting_bytes() const { return waiting_bytes_; }
  [[nodiscard]] LiveUse live_use() const { return lease_->live_use(); }
  // Nothing more is told.
  void stop();

 private:
  struct Check {
    std::size_t index = 0;
    std::string call;
  };

  void load(EventLoop& loop, EventLoop::Owner caller);
  void on_call_ended(const CallEnd& end);
  void on_cell_ended(const Outcome& outcome) const;

  Plan plan_;
  Events events_;
  bool has_loaded_ = false, is_stopped_ = false;
  std::deque<Check> checks_;
  std::size_t waiting_bytes_ = 0;
  std::string value_;  // the start of it
  std::unique_ptr<CellLease> lease_;
  std::unique_ptr<Evaluator> evaluator_;
};

}  // namespace sandboxd
