#include "supervisor/host/hang_meter.h"

#include "base/sys/files.h"

namespace sandboxd {

bool HangMeter::hangs(bool has_work) {
  constexpr int kLooks = 4;
  std::string now = has_work ? read_at(stat_.get(), 0, kKiB).value_or("") : "";
  // The state follows the name. S is asleep or frozen, and t held by a debugger. One that is stopped, T, is
  // continued by its parent.
  const std::string_view state = std::string_view(now).substr(now.rfind(')') + 1);
  const bool sleeps = state.starts_with(" S") || state.starts_with(" t");
  looks_ = sleeps && now == last_ ? looks_ + 1 : 0;
  last_ = std::move(now);
  return looks_ >= kLooks;
}

}  // namespace sandboxd
