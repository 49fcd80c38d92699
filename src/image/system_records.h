#pragma once

#include <vector>

#include "base/sys/fd.h"
#include "image/manifest.h"

// What a root filesystem says of its own system. Nothing of it runs, and no link leads out of it.
namespace sandboxd {

Distribution read_distribution(const Fd& root);
// The packages that dpkg and apk have installed.
std::vector<Package> read_system_packages(const Fd& root);

}  // namespace sandboxd
