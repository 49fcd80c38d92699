#pragma once

#include <map>
#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

// By path beneath /.sandboxd.
using RuntimeFiles = std::map<std::string, std::string>;

Result<RuntimeFiles> read_runtime_files(const std::string& folder);

// Leaves the caller, which is pid 1 of new pid and mount namespaces, with nothing of the host's files in
// sight: only the image, a few devices, its own /proc and the runtime files. The cell maker makes it
// read-only.
Result<> enter_realm_root(const Fd& image_mount, const RuntimeFiles& runtime, uid_t realm_root);

}  // namespace sandboxd
