#pragma once

#include <optional>

#include "inside/init/cell_arguments.h"
#include "wire/guest.h"

namespace sandboxd {

// In a microVM: the files that the host shares, where its policy has datasets or packages.
inline constexpr const char* kSharedFolder = "/host";

// Puts together in a guest what a native cell has for its root, with only the mounts that gVisor has too.
class GuestRoot {
 public:
  static Result<GuestRoot> plan(const CellArguments& cell);

  // Each gives the root that it has made.
  [[nodiscard]] Result<Fd> make_for_template() const;
  [[nodiscard]] Result<Fd> make_for_cell(const wire::Wake& shape);
  // Once, when the cell has its job.
  Result<> show_limits(std::uint64_t memory_mib, std::uint64_t processes) const;
  [[nodiscard]] std::uint64_t cpu_count() const { return limits_.cpu_count(); }
  // Under gVisor the host's mount shows by itself.
  static Result<> show_packages();

 private:
  Result<> mount_own(const char* folder, std::uint64_t disk_mib, uid_t owner) const;

  std::optional<CellRoot> read_only_;
  std::string processor_;
  wire::ShownLimits limits_;
};

// Has the guest use a copy of our files in its own memory, so that a snapshot of that holds all which it
// runs.
Result<> keep_own_copy_of_runtime();

}  // namespace sandboxd
