#pragma once

#include <string>

#include "base/sys/packet.h"
#include "inside/init/cell_root.h"
#include "wire/guest.h"
#include "wire/realm.h"

namespace sandboxd {

// What all the cells of a realm have in common, prepared once.
struct CellRecipe {
  CellRoot root;
  std::string filter;
  int forks = -1;  // the socket to the template
  wire::Users users{};
  wire::Runtime runtime = wire::Runtime::none;  // with one, `root` is not used
  wire::ShownLimits template_limits;

  [[nodiscard]] bool is_guest() const { return runtime != wire::Runtime::none; }
  // Init never looks at the files of a guest.
  [[nodiscard]] wire::Users users_of_init() const { return is_guest() ? wire::Users::of_read_only : users; }
};

// The life of a cell's pid 1, from its new namespaces on. Gives its exit code.
int run_cell_init(const CellRecipe& recipe, const wire::CellOrder& order, Packet attachments);

}  // namespace sandboxd
