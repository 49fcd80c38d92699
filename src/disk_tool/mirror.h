#pragma once

#include "base/sys/fd.h"

namespace sandboxd {

// Makes the tree `target` like `source`, with owners, modes, times, extended attributes, holes and hard
// links. Both are overlays with the same lowest layers, and what they have from those is not touched.
Result<> mirror(const Fd& source, const Fd& target);

}  // namespace sandboxd
