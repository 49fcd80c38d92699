#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/sys/fd.h"
#include "mounter/own_files.h"

namespace sandboxd {

// Gives the detached mounts that `make` does. It runs in an empty folder of a mount namespace that ends at
// once, so these fds are all that keeps them.
Result<std::vector<Fd>> mount_apart(const std::function<Result<std::vector<Fd>>()>& make);
// Within that. Gives the disk's top folder.
Result<Fd> mount_disk(const std::string& device, unsigned long flags, const std::string& options);

// Detached, read-only mounts of the layers of the image in this folder, lowest first. With `users`, they are
// idmapped for a writable cell. Without, they include those that only a read-only cell gets.
Result<std::vector<Fd>> mount_layers(const Fd& image, const Fd& users);

// What a writable cell has above its image.
struct CellLayers {
  const Fd& users;  // a namespace with the cell's
  uid_t first_uid = 0;
  OwnFiles own_files;
  std::vector<std::string> snapshot_devices;  // oldest first
  std::string device;                         // without one, the overlay is read-only
};

// Gives a detached overlay of the layers. If it is writable, a folder of its disk follows.
Result<std::vector<Fd>> mount_overlay(const std::vector<Fd>& layers, const CellLayers* cell);

}  // namespace sandboxd
