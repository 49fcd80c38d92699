#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.h"
#include "mounter/own_files.h"

namespace sandboxd {

// Detached, read-only mounts of the layers of the image in this folder, lowest first. With `users`, they are
// idmapped for a writable cell. Without, they include those that only a read-only cell gets.
Result<std::vector<Fd>> mount_layers(const Fd& image, const Fd& users);

struct WritablePart {
  const Fd& users;  // a namespace with the cell's
  uid_t first_uid = 0;
  std::string device;
  std::vector<std::string> snapshot_devices;  // oldest first
  OwnFiles own_files;
};

// Gives a detached overlay of the layers. With a writable part, a folder of its disk follows. The parts are
// put together in a mount namespace that ends at once, so these fds are all that keeps them.
Result<std::vector<Fd>> mount_overlay(const std::vector<Fd>& layers, const WritablePart* writable);

}  // namespace sandboxd
