#pragma once

#include <set>
#include <string>

#include "base/codec/json_fwd.h"
#include "base/sys/fd.h"
#include "contract/plan.h"

namespace sandboxd {

// What an admin has stopped. It holds across restarts.
struct Switches {
  std::optional<std::string> pause_reason;  // set while admission is stopped
  std::set<std::string> blocked_images;

  // A file that cannot be read stops admission.
  static Switches load(int folder);
  Result<> save(int folder) const;

  Checked<> check_not_paused() const;
  Checked<> check_not_blocked(const Plan& plan) const;
  // Whether work may start under this plan.
  Checked<> check(const Plan& plan) const;
  [[nodiscard]] Json to_json() const;
};

}  // namespace sandboxd
