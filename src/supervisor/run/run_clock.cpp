#include "supervisor/run/run_clock.h"

#include <algorithm>

namespace sandboxd {

RunClock::RunClock(const Cell& cell, double cpus, bool is_cell_new)
    : cell_(cell), cpus_(cpus), first_(is_cell_new ? Figures{} : read()) {}

RunClock::Figures RunClock::read() const {
  return {.cpu = cell_.cpu_time(),
          .waited = cell_.cpu_wait_time().value_or(std::chrono::microseconds{}),
          .throttled = cell_.throttled_time()};
}

void RunClock::start(Clock::time_point when) {
  if (!running_since_) running_since_ = when;
}

void RunClock::pause(Clock::time_point when) {
  if (running_since_) elapsed_ += std::max(when - *running_since_, {});
  running_since_.reset();
}

bool RunClock::update() {
  Figures now = read();
  // One that could not be read is 0.
  now.cpu = std::max(now.cpu, last_.cpu);
  now.waited = std::max(now.waited, last_.waited);
  now.throttled = std::max(now.throttled, last_.throttled);
  const Clock::duration span = now.when - last_.when;
  const Clock::duration used = now.cpu - last_.cpu;
  const Clock::duration waited = now.waited - last_.waited;
  if (is_running()) waited_ += waited;
  // The kernel averages the waits on each CPU, so it tells too little of a process that was moved between
  // them. One that waited for so much of the time may have waited for the rest too.
  if (is_running() && waited > span / 3) maybe_waited_ += span - used - waited;
  last_ = now;
  return used + waited > span / 100;
}

void RunClock::reset() {
  first_ = last_;
  elapsed_ = waited_ = maybe_waited_ = {};
  if (running_since_) running_since_ = last_.when;
}

void RunClock::forget_waits() {
  update();
  first_.throttled = last_.throttled;
  waited_ = maybe_waited_ = {};
}

Clock::duration RunClock::elapsed() const {
  return elapsed_ + (running_since_ ? Clock::now() - *running_since_ : Clock::duration{});
}

Clock::duration RunClock::stalled() const {
  // One that hardly computes has slept for that rest.
  const Clock::duration waited = waited_ + std::clamp<Clock::duration>(maybe_waited_, {}, 4 * cpu());
  // Even on an idle host, its CPU time would have taken some time within its limit of CPUs.
  const auto on_idle_host = std::chrono::duration_cast<Clock::duration>(cpu() / cpus_);
  return std::max(std::min(waited - throttled(), elapsed() - on_idle_host), {});
}

}  // namespace sandboxd
