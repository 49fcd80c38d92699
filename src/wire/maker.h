#pragma once

#include <cstdint>

namespace sandboxd::wire {

// Cell maker to supervisor, on the socket of the template's JobExits, from which its size tells it apart.
struct MakerReport {
  enum class Kind : std::uint64_t {
    // One of these answers each packet of the supervisor's.
    template_idle,
    template_has_work,  // a cell to fork into, or an exit to report
    // These had been stopped.
    template_continued,
    init_continued,
  };
  Kind kind{};
};

// On that socket, a packet that is longer than a JobExit is the template's, and says why it has left out the
// policy's warm-up.

}  // namespace sandboxd::wire
