#pragma once

#include "supervisor/processes/spec.h"

namespace sandboxd {

// `gate_variables` are those of its way out, if it has one.
CellSpec spec_of(const Plan& plan, const Variables& gate_variables);
// It borrows from the order's plan. A first process gets `gate_frames` too.
ProcessSpec spec_of(const ProcessOrder& order, const std::string& gate_frames);

}  // namespace sandboxd
