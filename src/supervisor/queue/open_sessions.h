#pragma once

#include <functional>
#include <list>
#include <string>

#include "base/loop/event_loop.h"
#include "base/sys/reservation.h"
#include "contract/caller.h"
#include "supervisor/cell/session_group.h"

namespace sandboxd {

// What all sessions together take of the host. They may use the memory that running jobs leave of the budget.
// The kernel keeps them waiting at that cap, and this then chooses the one that must end.
class OpenSessions {
 public:
  struct Member {
    CallerId caller;
    std::function<std::uint64_t()> memory_bytes;
    // Ends it. `dying` is to be kept until the host has its memory back.
    std::function<void(const std::string& why, Reservation dying)> evict;
  };

  // `on_measured` is called each time that their memory has been looked at.
  OpenSessions(EventLoop& loop, SessionGroup& group, std::function<void()> on_measured)
      : group_(group), on_measured_(std::move(on_measured)), timer_(loop) {}

  Reservation join(Member member);
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] bool empty() const { return members_.empty(); }

  // As it was a moment ago.
  [[nodiscard]] std::uint64_t used_mib() const { return used_mib_; }
  void measure();
  // Whether they could go on in so much memory, with some to spare.
  [[nodiscard]] bool fit_in(std::uint64_t room_mib) const;
  [[nodiscard]] std::uint64_t cap_mib() const { return cap_mib_; }
  // What jobs leave them. The cap is lowered at once, and raised soon.
  void set_room(std::uint64_t room_mib);

  // While jobs compute, sessions yield the CPUs to them, unless one has work in the foreground.
  Reservation count_computing_job();
  Reservation count_foreground_work();

 private:
  void look();
  void cap_at(std::uint64_t room_mib);
  void evict_one();
  void update_yielding();

  SessionGroup& group_;
  std::function<void()> on_measured_;
  std::list<Member> members_;
  std::uint64_t used_mib_ = 0, cap_mib_ = 0, room_mib_ = 0;
  std::uint64_t least_room_mib_ = 0;  // since the last look
  std::size_t dying_ = 0, computing_jobs_ = 0, foreground_work_ = 0;
  Clock::time_point next_eviction_, jobs_expected_until_;
  bool is_yielding_ = false;
  Timer timer_;
};

}  // namespace sandboxd
