#pragma once

#include <cstdint>
#include <string>

#include "base/sys/process.h"

// A cell's disk is a sparse file with an ext4 filesystem, whose blocks only the kernel ever writes. It has no
// name unless it becomes a snapshot.
namespace sandboxd {

// An empty ext4 filesystem with room for so many MiB. Its caller can do other work until format().
struct NewDisk {
  static Result<NewDisk> start(const Fd& folder, std::uint64_t mib);
  // Through the file's loop device, whose direct I/O would otherwise wait for the file's cache.
  Result<> format(const Fd& device);

  Fd file;            // sparse, and without a name
  Fd blank, printed;  // in memory, since mke2fs waits for the disk several times
  Process mke2fs;
};

// Both hold `id` to the form of a snapshot's, since it comes from the supervisor.
Result<Fd> open_snapshot(const Fd& folder, const std::string& id);
// It must have been unmounted.
Result<> keep_as_snapshot(const Fd& disk, const Fd& folder, const std::string& id);

}  // namespace sandboxd
