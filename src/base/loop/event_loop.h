#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "base/sys/fd.h"

// Asio behind three small classes. Unlike Asio's own, their callbacks never run after their owner is gone,
// so a callback may capture `this`.
//
// One rule holds for the events of all that is built on them. An event that tells of its source's end, such
// as `ended`, `lost` or `closed`, is the last thing that the source does, and is never raised from within a
// call to it. Its handler may destroy the source. No other handler may, unless its class says so.
namespace sandboxd {

using Clock = std::chrono::steady_clock;
using Callback = std::move_only_function<void()>;

class EventLoop {
 public:
  // A caller's key, or one of the daemon's own kinds of work.
  using Owner = std::int64_t;
  static constexpr Owner kAuditWork = -1, kStoreWork = -2, kWelcomeWork = -3, kCgroupWork = -4;

  // Worker threads are for offload(); with none, the process keeps its one thread.
  explicit EventLoop(unsigned workers = 0);
  ~EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  void run();
  // Ends run(). The workers have finished when it returns.
  void stop();
  // Runs `callback` on the loop, after the current one. May be called from any thread.
  void post(Callback callback);

  // Runs `work` on a worker thread, then `done` with any result on the loop. No owner has more than two
  // workers at a time, so that one caller's work cannot keep another's waiting.
  template <class Work, class Done>
  void offload(Owner owner, Work work, Done done) {
    post_to_worker(owner, join(std::move(work), std::move(done)));
  }

  // As offload() if the work is `heavy`. Light work is done at once, which saves two thread switches.
  template <class Work, class Done>
  void offload_if(bool heavy, Owner owner, Work work, Done done) {
    if (heavy) {
      offload(owner, std::move(work), std::move(done));
    } else {
      done(work());
    }
  }

  // As offload(), but on a thread of its own, for work that waits on another process.
  template <class Work, class Done>
  void offload_apart(Work work, Done done) {
    post_to_thread(join(std::move(work), std::move(done)));
  }

 private:
  friend class Watch;
  friend class Timer;
  struct State;

  // `done` is held by pointer: moving a lambda copies its const captures, and the copy that stays with the
  // worker could be the last owner of something that belongs to the loop.
  template <class Work, class Done>
  Callback join(Work work, Done done) {
    return [this, work = std::move(work), done = std::make_unique<Done>(std::move(done))]() mutable {
      if constexpr (std::is_void_v<decltype(work())>) {
        work();
        post([done = std::move(done)] { (*done)(); });
      } else {
        post([result = work(), done = std::move(done)]() mutable { (*done)(std::move(result)); });
      }
    };
  }
  void post_to_worker(Owner owner, Callback work);
  void post_to_thread(Callback work);

  std::unique_ptr<State> state_;
};

// Owns an fd, makes it non-blocking, and says once when it is ready. Asking again while waiting does nothing.
class Watch {
 public:
  Watch() = default;
  Watch(EventLoop& loop, Fd fd);

  [[nodiscard]] int fd() const;
  explicit operator bool() const { return state_ != nullptr; }
  void when_readable(Callback callback);
  void when_writable(Callback callback);
  // The peer has closed both directions.
  void when_hung_up(Callback callback);
  // Until it is next waited for, the fd does not wake the loop. Nothing may be waiting.
  void rest();
  void close() { state_.reset(); }
  // As close(), but the fd stays open.
  Fd release();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);

  // Replaces what was set before.
  void after(Clock::duration delay, Callback callback);
  void cancel();
  [[nodiscard]] bool pending() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

inline Clock::duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace sandboxd
