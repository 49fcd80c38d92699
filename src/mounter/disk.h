#pragma once

#include <cstdint>
#include <string>

#include "base/sys/process.h"

// A disk is a sparse file with an ext4 filesystem, whose blocks only the kernel and e2fsck ever write. An fd
// of one holds a lock, which its loop device keeps: a disk that can be written is in no other use.
namespace sandboxd {

// An empty ext4 filesystem with room for so many MiB. Its caller can do other work until format().
struct NewDisk {
  static Result<NewDisk> start(const Fd& folder, std::uint64_t mib, bool has_journal = false);
  // Through the file's loop device, if it has one, whose direct I/O would otherwise wait for the cache.
  Result<> format(const Fd& device);

  Fd file;            // sparse, and without a name
  Fd blank, printed;  // in memory, since mke2fs waits for the disk several times
  Process mke2fs;
};

// Holds `id` to the form of a snapshot's or volume's, since it comes from the supervisor.
Result<std::string> file_name_of(const std::string& id, const char* suffix);
// `access` is O_RDONLY or O_RDWR. Waits for the disk's last user to let go of it.
Result<Fd> open_disk(const Fd& folder, const std::string& name, int access);
// It has no name yet.
Result<Fd> copy_disk(const Fd& disk, const Fd& folder);
Result<> name_disk(const Fd& disk, const Fd& folder, const std::string& name);

enum class DiskState : std::uint8_t { clean, unclean, damaged };
Result<DiskState> state_of(const Fd& disk);
// Runs a confined e2fsck, unless it is clean.
Result<> make_clean(const Fd& disk);

}  // namespace sandboxd
