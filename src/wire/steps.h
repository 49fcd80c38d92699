#pragma once

#include <array>
#include <cstdint>
#include <ctime>

// The runner's native module includes this too, so it uses nothing from the C++ library.
namespace sandboxd::wire {

// The making of a cell, in order. src/supervisor/host/step_stats.cpp has their names.
enum class Step : std::uint8_t {
  cgroup,
  namespaces,
  mounts,
  loopback,
  landlock_rules,
  streams,
  fork,
  join,
  user_namespace,
  privileges,
  seccomp,
  inspect,
};
inline constexpr std::size_t kSteps = static_cast<std::size_t>(Step::inspect) + 1;

inline std::int64_t monotonic_ns() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

// Goes with a cell's order from process to process.
struct Stopwatch {
  std::array<std::int64_t, kSteps> step_ns{};
  std::int64_t mark_ns = 0;

  // Leaves out the time that the order has waited.
  void resume() { mark_ns = monotonic_ns(); }

  void finish(Step step) {
    const std::int64_t start_ns = mark_ns;
    resume();
    step_ns[static_cast<std::size_t>(step)] = mark_ns - start_ns;
  }
};

}  // namespace sandboxd::wire
