#pragma once

#include <map>

#include "base/loop/event_loop.h"
#include "commands/gateway/reply.h"

namespace sandboxd::gateway {

// Lets at most kMaxJobs jobs be at the daemon at once. The others wait here, in order.
class JobSlots {
 public:
  // A place in the queue, and then the slot.
  class Ticket final : public Operation {
   public:
    Ticket(JobSlots& slots, Callback start) : slots_(slots), number_(++slots.tickets_) {
      slots_.waiting_[number_] = std::move(start);
      slots_.admit();
    }
    ~Ticket() override {
      if (slots_.waiting_.erase(number_) == 0) --slots_.running_;
      if (!slots_.waiting_.empty()) slots_.loop_.post([&slots = slots_] { slots.admit(); });
    }

   private:
    JobSlots& slots_;
    std::uint64_t number_;
  };

  explicit JobSlots(EventLoop& loop) : loop_(loop) {}

 private:
  static constexpr std::size_t kMaxJobs = 1024;  // each has a connection, of which one caller gets 2,048

  void admit() {
    while (running_ < kMaxJobs && !waiting_.empty()) {
      ++running_;
      waiting_.extract(waiting_.begin()).mapped()();
    }
  }

  EventLoop& loop_;
  std::map<std::uint64_t, Callback> waiting_;
  std::uint64_t tickets_ = 0;
  std::size_t running_ = 0;
};

}  // namespace sandboxd::gateway
