#pragma once

#include <sys/types.h>

#include <string>

#include "base/sys/result.h"

namespace sandboxd::driver {

// The files that a kernel starts with, in its own format. Each folder must come ahead of what is in it.
class Initramfs {
 public:
  void add(const std::string& path, mode_t mode, std::string_view content = {});
  // A folder with all beneath it.
  Result<> copy(const std::string& source, const std::string& path);
  std::string finish();

 private:
  std::string bytes_;
};

}  // namespace sandboxd::driver
