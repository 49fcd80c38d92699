#pragma once

#include <functional>
#include <optional>
#include <string>

#include "wire/frames.h"

namespace sandboxd {

// Cuts a run of bytes, of which none is trusted, into frames.
class FrameParser {
 public:
  // None of these may destroy the parser.
  struct Reader {
    std::function<std::size_t(wire::Frame kind)> max_bytes;
    // A frame that is longer than that is never held, and comes without its payload.
    std::function<void(wire::Frame kind, std::optional<std::string> payload)> take;
    std::function<void()> closed;  // optional
  };

  Reader reader;       // `take` may replace it
  std::string unread;  // add to this

  // Gives the reader each frame that is whole, for as long as there is a reader.
  void hand_over();

 private:
  std::size_t to_drop_ = 0;
};

}  // namespace sandboxd
