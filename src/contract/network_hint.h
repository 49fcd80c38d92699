#pragma once

#include <string>

#include "contract/outcome.h"

namespace sandboxd {

enum class ConnectionFailure : std::uint8_t {
  none,
  unreachable,  // a name could not be resolved, or there was no route
  refused,      // which only the cell's own loopback can do
};

// Looks in a job's error output for the codes that Python, aiohttp, curl and Node print. The job could fake
// one, so the answer is good only for advice.
ConnectionFailure connection_failure_in(std::string_view text);

// For a job that failed on a connection that never reached the proxy, and so left no denial: the cause and
// the cure, as a clause of its message that begins with "; ". Otherwise empty.
std::string network_hint(const Plan& plan, const Outcome& outcome);

}  // namespace sandboxd
