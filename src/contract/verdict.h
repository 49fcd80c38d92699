#pragma once

#include <string>

#include "contract/outcome.h"

namespace sandboxd {

// A result's `message`: one sentence on what happened, and which limit to raise. Empty if there is nothing to
// say.
std::string verdict(const Plan& plan, const Outcome& outcome);

}  // namespace sandboxd
