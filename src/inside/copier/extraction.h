#pragma once

#include <optional>
#include <string>

#include "inside/copier/owner.h"

namespace sandboxd::copier {

struct Placement {
  std::string destination;
  // Unless the destination is a folder, a single source that is a file takes its name.
  bool may_be_file = false;
  // In place of the archive's. Only root gives files away.
  std::optional<Owner> owner;
  std::optional<mode_t> mode;
};

// Whether a name in the root is a mount of the cell, and no part of its image.
bool is_cells_own(std::string_view name);

// Folders are merged, and other things replaced. A link to a folder counts as that folder.
Result<> extract(int fd, const Placement& placement);
// With its parents. Those that exist keep their owner.
Result<> make_owned_folder(const std::string& path, const std::optional<Owner>& owner);

}  // namespace sandboxd::copier
