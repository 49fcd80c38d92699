#pragma once

#include <array>
#include <string_view>

#include "wire/realm.h"

namespace sandboxd::runner {

struct Order {
  wire::ForkOrder cell;
  std::array<int, wire::ForkOrder::kMaxFds> fds{};
  std::size_t fd_count = 0;
};

// Who a cell's first process is. By default it is the one user of a read-only cell.
struct Identity {
  // Takes it into a user namespace of its own and to its uid there, with all capabilities. Sets errno.
  bool (*enter)(const wire::ForkOrder& cell, const Identity& identity) = nullptr;
  std::uint32_t uid = 0;
  std::uint32_t capabilities = 0;  // those that it keeps
  bool is_gvisor = false;          // it makes namespaces and mounts of its own, which Landlock would forbid
};

// Takes a fork of the template into its cell and through every step of the boundary. Returns only if all
// worked. In a guest, that is the part of it which the guest's kernel has.
void confine(const Order& order, std::string_view filter, const Identity& identity);

}  // namespace sandboxd::runner
