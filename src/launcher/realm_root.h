#pragma once

#include <map>
#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

// By path beneath /.sandboxd.
using RuntimeFiles = std::map<std::string, std::string>;

Result<RuntimeFiles> read_runtime_files(const std::string& folder);

// A file of a GPU's driver, or else a device node.
struct GpuPart {
  Fd mount;
  dev_t device = 0;

  static Result<GpuPart> open(const std::string& source);
};

struct RealmRoot {
  std::vector<GpuPart> gpu_parts;
  Fd image_mount;
  RuntimeFiles files;
  Fd guest_runtime;  // a mount
  bool has_kvm = false;
};

// Leaves the caller, which is pid 1 of new pid and mount namespaces, with nothing of the host's files in
// sight but these, a few devices and its own /proc. The cell maker makes it read-only.
Result<> enter_realm_root(const RealmRoot& root, uid_t realm_root);

}  // namespace sandboxd
