#pragma once

#include "sys/result.h"

namespace sandboxd {

// In the caller's network namespace, which must be new.
Result<> bring_up_loopback();

}  // namespace sandboxd
