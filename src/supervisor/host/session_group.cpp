#include "supervisor/host/session_group.h"

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

Result<> write_cap(const CgroupFolders& folders, std::uint64_t bytes) {
  const auto write = [&](const char* file, std::uint64_t value) {
    return write_setting(file, std::to_string(value), folders.memory);
  };
  if (folders.has_v1_memory) return write("memory.limit_in_bytes", bytes);
  TRY(write("memory.high", static_cast<std::uint64_t>(static_cast<double>(bytes) * SessionGroup::kFreePart)));
  return write("memory.max", bytes);
}

}  // namespace

// On a worker, since whoever lowers a cap waits while the kernel drops cache. A cap that could not be set is
// tried again at the next call.
void HostSessionGroup::cap_memory(std::uint64_t bytes) {
  wanted_cap_ = bytes;
  if (bytes == cap_ || std::exchange(is_capping_, true)) return;
  loop_.offload(
      EventLoop::kCgroupWork,
      [&folders = CgroupFolders::of(true), bytes] { return write_cap(folders, bytes); },
      [this, bytes](const Result<>& written) {
        is_capping_ = false;
        cap_ = written ? bytes : 0;
        // Cgroup v1 takes no cap below what is in use.
        if (!written && written.error().code != EBUSY) log::if_failed(written);
        if (wanted_cap_ != bytes) cap_memory(wanted_cap_);
      });
}

}  // namespace sandboxd
