#pragma once

#include <chrono>
#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

// Tells one of our processes that hangs from one that is slow, by its /proc/PID/stat. A slow one is running,
// waits for a CPU or waits for the kernel. One that hangs has work, yet sleeps, and none of its figures
// moves.
class HangMeter {
 public:
  static constexpr std::chrono::seconds kPeriod{1};

  HangMeter() = default;
  explicit HangMeter(Fd stat) : stat_(std::move(stat)) {}

  // To be asked once in each period. Looks are counted, not time, so a pause of the whole host proves
  // nothing.
  bool hangs(bool has_work);
  void note_progress() { looks_ = 0; }

 private:
  Fd stat_;
  std::string last_;
  int looks_ = 0;
};

}  // namespace sandboxd
