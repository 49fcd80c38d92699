#pragma once

#include <cstdint>

// The launcher starts a mounter for each root that needs an overlay:
//   mounter read_only
//   mounter any_user|sandbox FIRST_UID DISK_MIB datasets|no_datasets [SNAPSHOT...]
// with the oldest snapshot first. A writable root lasts until the launcher closes the socket, or sends
// the id under which to save it.
namespace sandboxd::wire {

// The mounter's fds when it starts, after the standard three.
inline constexpr int kMounterSocketFd = 3;
inline constexpr int kMounterImageFd = 4;  // the image's folder
inline constexpr int kMounterSnapshotsFd = 5;

// A snapshot's file, beside what the supervisor keeps of it. Only root can write one.
inline constexpr const char* kDiskSuffix = ".disk";

// The text of `failed` says why.
struct MounterReport {
  enum class Kind : std::uint64_t { failed, mounted };
  enum Fd : std::uint8_t { root, disk_file, kFds };  // the second only of a writable root, for fstat
  Kind kind{};
};

}  // namespace sandboxd::wire
