#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "base/sys/result.h"

namespace sandboxd {

// The head of a BPF program. It gives `action` for these system calls of one architecture, and leaves every
// other call to the instructions that follow it.
//
// The kernel compiles the filter anew for each cell, in a time that grows with its length. libseccomp spends
// an instruction on each call, and this only two on each run of consecutive numbers.
Result<std::string> answer_call_ranges(std::uint32_t action, std::uint32_t architecture,
                                       const std::set<std::uint32_t>& numbers);

}  // namespace sandboxd
