#pragma once

#include <cstdint>
#include <string>

#include "base/sys/fd.h"

// A cell's disk is a sparse file with an ext4 filesystem, whose blocks only the kernel ever writes. It has no
// name unless it becomes a snapshot.
namespace sandboxd {

// With room for about `mib` of files.
Result<Fd> make_blank_disk(const Fd& folder, std::uint64_t mib);

// Both hold `id` to the form of a snapshot's, since it comes from the supervisor.
Result<Fd> open_snapshot(const Fd& folder, const std::string& id);
// It must have been unmounted.
Result<> keep_as_snapshot(const Fd& disk, const Fd& folder, const std::string& id);

}  // namespace sandboxd
