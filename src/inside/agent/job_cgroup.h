#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/sys/fd.h"

namespace sandboxd {

// The guest's own cgroup, which holds the job to its limits before the host's would end the whole guest.
// gVisor has only a controller for processes, and counts no refusals.
class JobCgroup {
 public:
  static Result<JobCgroup> make(bool is_in_vm);

  // A process joins by writing 0 to it.
  static Result<Fd> open_entrance();
  Result<> limit(std::uint64_t processes, std::uint64_t memory_bytes) const;

  [[nodiscard]] bool is_in_vm() const { return is_in_vm_; }
  // With threads.
  [[nodiscard]] std::uint64_t processes() const;
  [[nodiscard]] std::optional<std::uint64_t> refused_processes() const;
  [[nodiscard]] std::uint64_t memory_kills() const;
  // By its resident memory. Gives 0 if there is none.
  static pid_t largest_process();

 private:
  bool is_in_vm_ = false;
  Fd process_count_;
};

// A number in /proc/PID/status.
std::uint64_t figure_of(pid_t process, std::string_view key);

}  // namespace sandboxd
