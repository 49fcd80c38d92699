#pragma once

#include <span>
#include <string>
#include <vector>

#include "inside/init/cell_root.h"
#include "wire/realm.h"

namespace sandboxd {

// The arguments that say what kind of cell to make, for the cell maker or a guest's agent. See main.cpp.
struct CellArguments {
  wire::Users users = wire::Users::of_read_only;
  // The rest is for a read-only cell.
  RootSwitches switches;
  std::vector<std::string> template_command;
  wire::ShownLimits template_limits{.processes = 64, .millicpus = 1000};  // for what it preloads

  static Result<CellArguments> parse(std::span<const std::string> arguments);
};

}  // namespace sandboxd
