#pragma once

#include <string>

#include "base/sys/packet.h"
#include "inside/init/cell_root.h"
#include "wire/realm.h"

namespace sandboxd {

// What all the cells of a realm have in common, prepared once.
struct CellRecipe {
  CellRoot root;
  std::string filter;
  int forks = -1;  // the socket to the template
  wire::Users users{};
};

// The life of a cell's pid 1, from its new namespaces on. Gives its exit code.
int run_cell_init(const CellRecipe& recipe, const wire::CellOrder& order, Packet attachments);

}  // namespace sandboxd
