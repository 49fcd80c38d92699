#pragma once

#include <functional>
#include <optional>

#include "supervisor/queue/admission.h"

namespace sandboxd {

// A session's share of the host's budget. It has CPUs only during a turn. Under a strict budget it then
// also has its whole limit of memory, and in between the memory that it is said to hold.
class Turn {
 public:
  // It starts with the grant that opened the session.
  Turn(Admission& admission, Demand whole, Grant grant, std::function<void()> on_granted)
      : admission_(admission),
        whole_(std::move(whole)),
        grant_(std::move(grant)),
        on_granted_(std::move(on_granted)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { withdraw(); }

  [[nodiscard]] bool is_granted() const { return grant_.has_value(); }
  [[nodiscard]] bool is_resting() const { return !grant_ && !ticket_; }
  // Null unless it is in the queue.
  [[nodiscard]] const char* waiting_for() const {
    return ticket_ ? admission_.waiting_for(demand()) : nullptr;
  }
  // Null between turns.
  CpuShare* cpus() { return grant_ ? grant_->cpus.get() : nullptr; }
  // Refuses if other idle sessions leave no room for a turn.
  Checked<> check_room() const;
  // It may be granted before this returns.
  void request();
  void rest(std::uint64_t held_mib);
  // What stands for the session's memory until its cell is gone.
  Reservation take_memory();

 private:
  [[nodiscard]] Demand demand() const;
  void withdraw();

  Admission& admission_;
  Demand whole_;
  std::optional<Grant> grant_;
  std::function<void()> on_granted_;
  std::optional<std::uint64_t> ticket_;
  std::uint64_t held_mib_ = 0;
  Reservation hold_;
};

}  // namespace sandboxd
