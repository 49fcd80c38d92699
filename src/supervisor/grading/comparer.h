#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/loop/event_loop.h"
#include "base/loop/lifetime.h"
#include "contract/plan.h"

namespace sandboxd {

// Takes the outputs of a job's cases, one after another, and compares each as it arrives. All but small ones
// go to a worker thread.
class Comparer {
 public:
  struct Finding {
    std::size_t index = 0;
    bool matches = false;
    bool is_too_long = false;  // for a checker
    std::string checker_call;  // if the checker must decide
  };
  struct Events {
    std::function<void(Finding finding)> found;
    std::function<void()> caught_up;
  };

  Comparer(EventLoop& loop, EventLoop::Owner caller, const Plan& plan, Events events);

  void add(std::size_t index, std::string_view piece);
  // `found` follows, perhaps before this returns.
  void finish(std::size_t index);
  // The case has failed anyway.
  void drop(std::size_t index);
  [[nodiscard]] std::size_t waiting_bytes() const { return waiting_bytes_; }

 private:
  struct Step {
    enum class Kind : std::uint8_t { add, finish, drop };
    Kind kind{};
    std::size_t index = 0;
    std::string piece;
  };
  class Progress;

  void enqueue(Step step);
  void work();

  EventLoop& loop_;
  EventLoop::Owner caller_;
  const Grading& grading_;
  Events events_;
  std::shared_ptr<Progress> progress_;  // the worker's, while there is one
  std::vector<Step> steps_;
  std::size_t waiting_bytes_ = 0;
  bool is_working_ = false;
  Lifetime lifetime_;
};

}  // namespace sandboxd
