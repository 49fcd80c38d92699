#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/sys/fd.h"

namespace sandboxd {

// The folders that hold the cgroups of jobs, or those of sessions. On a cgroup v2 host they are all the same.
struct CgroupFolders {
  int unified, memory, pids, cpu;
  bool has_v1_memory;

  static const CgroupFolders& of(bool is_session);
  static std::vector<int> all();
};

// Reads one cgroup, on v2 and hybrid hosts alike. A file stays open once it has been read, until close().
class CgroupMeter {
 public:
  CgroupMeter(const CgroupFolders& folders, std::string name) : folders_(folders), name_(std::move(name)) {}

  // Ahead of time, those that the end of every run reads.
  void open() const;
  void close() { files_ = {}; }

  // With threads, and those that have ended but are not reaped. Not 0 if it cannot be told.
  [[nodiscard]] std::uint64_t processes() const;
  [[nodiscard]] std::uint64_t refused_processes() const;
  [[nodiscard]] std::chrono::microseconds cpu_time() const;
  [[nodiscard]] std::chrono::microseconds throttled_time() const;
  // Nothing where the kernel's pressure stall information is off.
  [[nodiscard]] std::optional<std::chrono::microseconds> cpu_wait_time() const;
  [[nodiscard]] std::uint64_t peak_memory_bytes() const;
  // Without the cache that the kernel can take back.
  [[nodiscard]] std::uint64_t held_memory_bytes() const;
  // The part of that which cgroup v1 counts apart, and lets pass its limit.
  [[nodiscard]] std::uint64_t unlimited_socket_bytes() const;
  [[nodiscard]] std::uint64_t memory_kills() const;

  // Its processes then get a CPU only when no others beside it want one. Only for sessions.
  void set_yielding(bool is_yielding) const;
  // Each process stops once it is outside the kernel, and can still be killed.
  Result<> set_frozen(bool is_frozen) const;
  [[nodiscard]] bool is_frozen() const;

 private:
  enum File : std::uint8_t {
    cpu_usage,
    cpu_throttling,
    cpu_pressure,
    memory_peak,
    memory_events,
    process_count,
    process_events,
    memory_use,
    memory_kinds,
    kernel_memory,
    socket_memory,
    kFiles
  };

  Result<int> open(File file) const;
  [[nodiscard]] std::string text(File file) const;
  // The number after `key`, or the file's only one.
  [[nodiscard]] std::uint64_t number(File file, std::string_view key = {}) const;

  const CgroupFolders& folders_;
  std::string name_;
  mutable std::array<Fd, kFiles> files_;
};

}  // namespace sandboxd
