#pragma once

#include <optional>
#include <string>

#include "contract/outcome.h"

namespace sandboxd {

// The likely reason for a failure that left no trace but what the job printed. The job could fake that, so a
// hint is good only for advice.
enum class HintKind : std::uint8_t {
  no_network,       // it asked for none
  bypassed_proxy,   // it has a network, but connected directly
  host_loopback,    // it connected to its own loopback, and may have meant the host's
  notebook_syntax,  // a job's code has a magic or a ! line
};

std::string_view name_of(HintKind kind);

struct Hint {
  HintKind kind;
  std::string clause;  // of the result's message: the cause and the cure
};

std::optional<Hint> find_hint(const Plan& plan, const Outcome& outcome);

}  // namespace sandboxd
