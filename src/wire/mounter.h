#pragma once

#include <sys/types.h>

#include <cstdint>

// The launcher starts a mounter for each overlay, for each cell with a disk, and once to mend what a crash
// has left:
//   mounter image
//   mounter any_user|sandbox FIRST_UID DISK_MIB datasets|no_datasets [SNAPSHOT...] [VOLUME=MIB...]
//   mounter read_only JOB_UID 0 no_datasets VOLUME=MIB...
//   mounter read_only_range FIRST_UID 0 no_datasets VOLUME=MIB...
//   mounter recover
// with the oldest snapshot first. A cell's disks last until its mounter is told to keep or discard them, or
// the launcher dies.
namespace sandboxd::wire {

// The mounter's fds when it starts, after the standard three.
inline constexpr int kMounterSocketFd = 3;
inline constexpr int kMounterImageFd = 4;  // the image's folder
inline constexpr int kMounterStateFd = 5;
inline constexpr int kMounterToolFd = 6;  // the program disk-tool

// The file of a snapshot or volume, beside what the supervisor keeps of it. Only root can write one.
inline constexpr const char* kDiskSuffix = ".disk";
// That of a cell which is to become a snapshot, so that it outlives a crash.
inline constexpr const char* kLiveDiskSuffix = ".live.disk";
// What that becomes if it cannot be checked after the crash.
inline constexpr const char* kUncheckedDiskSuffix = ".unchecked.disk";

// The user and group of e2fsck.
inline constexpr uid_t kCheckerUid = 0x7000'0003;

// From the supervisor, by way of the launcher. The text is a snapshot's id.
struct DiskOrder {
  enum class Kind : std::uint64_t {
    discard,
    name,  // not answered
    copy,  // of a cell that goes on; `copied` comes ahead of the answer
    keep,  // of a cell that has ended
  };
  Kind kind{};
  // With a size, all but so many of the cell's snapshots are merged into the new one.
  std::uint64_t merged_mib = 0, kept_layers = 0;
};

// The text of `failed` says why. The fds of `mounted` are the volumes, then any root, and then the file of a
// writable one, for fstat.
struct MounterReport {
  enum class Kind : std::uint64_t { failed, mounted, copied, saved, saved_merged };
  Kind kind{};
};

}  // namespace sandboxd::wire
