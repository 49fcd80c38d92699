#pragma once

#include <optional>
#include <string>

#include "contract/outcome.h"
#include "wire/frames.h"

namespace sandboxd {

// Takes what a job's code says of itself into an outcome, within the plan's limits.
class Testimony {
 public:
  Testimony(const Plan& plan, Outcome& outcome);

  // As for a FrameStream's reader.
  [[nodiscard]] std::size_t longest(wire::Frame kind) const;
  void take(wire::Frame kind, std::optional<std::string> payload);

 private:
  void skip(std::string path);

  Outcome& outcome_;
  std::size_t text_limit_, display_room_, displays_ = 0;
};

}  // namespace sandboxd
