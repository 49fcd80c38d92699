#pragma once

#include <functional>
#include <string>

#include "base/loop/event_loop.h"
#include "contract/outcome.h"
#include "wire/realm.h"

namespace sandboxd {

// How long the processes of a cell may take to end when they are killed.
inline constexpr auto kMaxTimeToDie = std::chrono::seconds(60);

// What holds a cell's processes, on the kernel that the caller runs on: namespaces and a cgroup for the
// supervisor, or the whole guest for its agent. It comes with a first process that waits for a job.
class Enclosure {
 public:
  // All are optional.
  struct Events {
    std::function<void()> ready;  // also after each change that is asked for
    std::function<void(Ending ending)> lost;
    std::function<void(const wire::JobExit& exit)> exited;  // without this, an exit loses the cell
    std::function<void(const std::string& system_call)> refused;
    std::function<void(const std::string& why)> not_restarted;
    std::function<void()> interrupted;  // after interrupt_first_process()
  };
  // The streams of the cell's first process.
  struct Streams {
    Watch input, output, errors, runner;
  };

  Enclosure() = default;
  Enclosure(const Enclosure&) = delete;
  Enclosure& operator=(const Enclosure&) = delete;
  virtual ~Enclosure() = default;

  Events events;

  virtual Streams take_streams() = 0;
  // It must be empty. If the new process dies before it is ready, that is told as its exit.
  virtual void restart_first_process() = 0;
  virtual void interrupt_first_process() = 0;
  // For a cell whose first process is not its last.
  virtual void refuse_held_exits() {}
  // Every process but init.
  virtual Result<> kill() = 0;

  virtual int init_socket() = 0;
  // The cell's root, for fstatfs.
  [[nodiscard]] virtual int disk() const = 0;
  // Whether nothing of the job can run again.
  [[nodiscard]] virtual bool is_still() const = 0;
  [[nodiscard]] virtual bool has_lost_init() const = 0;
  // With threads.
  [[nodiscard]] virtual std::uint64_t processes() const = 0;
  [[nodiscard]] virtual std::uint64_t peak_memory_bytes() const = 0;
  [[nodiscard]] virtual std::uint64_t memory_kills() const = 0;
  // How much of a small memory limit is kept from uploads, for the session's processes to run in.
  [[nodiscard]] virtual std::uint64_t reserve_of(std::uint64_t limit) const { return limit / 2; }

  // For a deadline that is set for its processes. Time in which a snapshot froze them does not count.
  virtual void after_unfrozen(Timer& timer, Clock::duration delay, std::function<void()> callback) const {
    timer.after(delay, std::move(callback));
  }
  // Kills until nothing is left, and says whether that came in time.
  void empty(Timer& timer, const std::function<void(bool is_empty)>& done,
             Clock::time_point give_up_at = Clock::now() + kMaxTimeToDie) {
    std::ignore = kill();  // fails only where the cgroup is gone
    timer.after(std::chrono::milliseconds(1), [this, &timer, done, give_up_at] {
      const bool is_empty = is_still();
      is_empty || Clock::now() >= give_up_at ? done(is_empty) : empty(timer, done, give_up_at);
    });
  }
  // How long it took from the first process's order to its start.
  virtual void note_delivery(Clock::duration /*time*/) {}
};

}  // namespace sandboxd
