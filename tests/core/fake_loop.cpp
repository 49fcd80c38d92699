#include "fake_loop.h"

#include <cstdlib>
#include <ctime>
#include <deque>
#include <map>

namespace sandboxd {
namespace {

using Timers = std::multimap<Clock::time_point, Callback>;

struct World {
  std::deque<Callback> posted, offloaded;
  Timers timers;
  bool holds_workers = false;
};

World& world() {
  static World one;
  return one;
}

std::int64_t nanoseconds_since_epoch = 1'900'000'000'000'000'000;

void run_first(std::deque<Callback>& queue) {
  Callback callback = std::move(queue.front());
  queue.pop_front();
  callback();
}

}  // namespace

void fake::settle() {
  World& all = world();
  while (true) {
    if (!all.posted.empty()) {
      run_first(all.posted);
    } else if (!all.timers.empty() && all.timers.begin()->first <= Clock::now()) {
      all.timers.extract(all.timers.begin()).mapped()();
    } else if (!all.offloaded.empty() && !all.holds_workers) {
      run_first(all.offloaded);
    } else {
      return;
    }
  }
}

void fake::advance(Clock::duration time) {
  const Clock::time_point end = Clock::now() + time;
  for (settle(); Clock::now() < end; settle()) {
    const Timers& timers = world().timers;
    nanoseconds_since_epoch =
        (timers.empty() ? end : std::min(end, timers.begin()->first)).time_since_epoch().count();
  }
}

void fake::hold_workers(bool holds) { world().holds_workers = holds; }

struct EventLoop::State {};
EventLoop::EventLoop(unsigned /*workers*/) {}
EventLoop::~EventLoop() { world() = {}; }
// NOLINTBEGIN(readability-convert-member-functions-to-static): the real ones are not
void EventLoop::post(Callback callback) { world().posted.push_back(std::move(callback)); }
void EventLoop::post_to_worker(Owner /*owner*/, Callback work) {
  world().offloaded.push_back(std::move(work));
}
void EventLoop::post_to_thread(Callback work) { world().offloaded.push_back(std::move(work)); }

// Only sockets, which these tests do not use, have any.
Watch::Watch(EventLoop& /*loop*/, Fd /*fd*/) { std::abort(); }
int Watch::fd() const { std::abort(); }
void Watch::when_readable(Callback /*callback*/) { std::abort(); }
void Watch::when_writable(Callback /*callback*/) { std::abort(); }
void Watch::when_hung_up(Callback /*callback*/) { std::abort(); }
Fd Watch::release() { std::abort(); }
// NOLINTEND(readability-convert-member-functions-to-static)

struct Timer::State {
  std::optional<Timers::iterator> due;

  ~State() { cancel(); }
  void cancel() {
    if (const auto place = std::exchange(due, {})) world().timers.erase(*place);
  }
};

Timer::Timer(EventLoop& /*loop*/) : state_(std::make_shared<State>()) {}

void Timer::after(Clock::duration delay, Callback callback) {
  state_->cancel();
  state_->due = world().timers.emplace(Clock::now() + delay,
                                       [state = state_.get(), callback = std::move(callback)]() mutable {
                                         state->due.reset();
                                         callback();
                                       });
}

void Timer::cancel() { state_->cancel(); }

bool Timer::pending() const { return state_->due.has_value(); }

}  // namespace sandboxd

// In place of libc's, so that the steady clock and the calendar both follow fake::advance().
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t /*clock*/, timespec* now) noexcept {
  const std::int64_t nanoseconds = sandboxd::nanoseconds_since_epoch;
  *now = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  return 0;
}
