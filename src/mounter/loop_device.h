#pragma once

#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

// The kernel detaches it once it is neither open nor mounted, so a crash leaves none behind.
class LoopDevice {
 public:
  static Result<LoopDevice> attach(const Fd& file, bool is_read_only);
  // Read-only. All who share a file get the same device, and so one filesystem and one page cache.
  static Result<LoopDevice> share(const Fd& file);

  LoopDevice(LoopDevice&&) = default;
  LoopDevice& operator=(LoopDevice&&) = delete;
  ~LoopDevice();

  [[nodiscard]] const Fd& device() const { return device_; }
  [[nodiscard]] std::string path() const { return "/dev/loop" + std::to_string(number_); }
  // Until its filesystem is mounted nowhere, and all that was written has reached the file.
  Result<> await_unmount() const;

 private:
  LoopDevice(int number, Fd control);

  int number_;
  Fd control_, device_;
};

}  // namespace sandboxd
