#pragma once

#include <string>
#include <vector>

#include "base/sys/result.h"
#include "wire/guest.h"

namespace sandboxd::driver {

// What the driver's arguments say.
struct Guest {
  wire::Runtime runtime{};
  bool may_have_files = false;  // datasets or packages
  std::vector<std::string> cell_arguments;

  [[nodiscard]] bool is_writable() const { return cell_arguments.size() == 1; }
};

inline std::string prepared(const std::string& name) {
  return std::string(wire::kPreparedFolder) + "/" + name;
}

// Once, in a realm. `variables` are the template's.
Result<> prepare_gvisor(const Guest& guest, const std::vector<std::string>& variables);
Result<> prepare_microvm(const Guest& guest, const std::vector<std::string>& variables);
// In a cell. They return only when the guest has ended, or on failure.
Result<> run_gvisor(const Guest& guest, const wire::DriverOrder& start);
Result<> run_microvm(const Guest& guest, const wire::DriverOrder& start);

}  // namespace sandboxd::driver
