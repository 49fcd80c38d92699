#include "mounter/disk.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <thread>

#include "base/sys/files.h"
#include "mounter/disk_tool.h"
#include "wire/mounter.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

// Each feature is named, so that the host's mke2fs.conf adds none.
constexpr const char* kFeatures =
    "-Onone,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,huge_file,large_file,"
    "sparse_super,sparse_super2,uninit_bg";

Result<Process> start_mke2fs(const Fd& file, const Fd& printed, std::uint64_t journal_mib) {
  std::vector<std::string> command{"mke2fs",
                                   "-qF",
                                   "-b4096",
                                   "-I256",
                                   "-m0",
                                   "-i" + std::to_string(kMiB / wire::kFilesPerMib),
                                   kFeatures,
                                   "-Elazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0",
                                   "/proc/self/fd/0"};
  if (journal_mib > 0) command.insert(command.end() - 1, "-Jsize=" + std::to_string(journal_mib));
  return start_process(0, [&] {
    ::setenv("PATH", "/usr/sbin:/sbin", 1);
    ::setenv("MKE2FS_CONFIG", "/dev/null", 1);
    if (!keep_only_fds({file.get(), printed.get(), printed.get()})) return 1;
    std::ignore = write_all(STDERR_FILENO, execute(command).message + "; install e2fsprogs");
    return 1;
  });
}

Result<> lock(const Fd& disk, int access) {
  const struct flock whole {
    .l_type = access == O_RDONLY ? short{F_RDLCK} : short { F_WRLCK }
  };
  for (int tries = 30'000; ::fcntl(disk.get(), F_OFD_SETLK, &whole) != 0; --tries) {
    if (tries == 0) return fail("its disk is still in use");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return {};
}

Result<Fd> make_file(const Fd& folder, off_t size) {
  Fd file =
      TRY(during("make its disk in the state folder", open_at(folder.get(), ".", O_RDWR | O_TMPFILE, 0600)));
  TRY(check(::ftruncate(file.get(), size), "size its disk"));
  TRY(lock(file, O_RDWR));
  return file;
}

}  // namespace

Result<NewDisk> NewDisk::start(const Fd& folder, std::uint64_t mib, bool has_journal) {
  const std::uint64_t journal_mib = has_journal ? std::clamp<std::uint64_t>(mib / 64, 4, 64) : 0;
  // The tables of inodes take a sixteenth.
  const auto size = static_cast<off_t>(((mib + journal_mib) * kMiB * 16 / 15) + (256 * kKiB));
  NewDisk disk;
  disk.blank = TRY(memory_file("blank", ""));
  disk.printed = TRY(memory_file("printed", ""));
  TRY(check(::ftruncate(disk.blank.get(), size), "size its disk"));
  disk.mke2fs = TRY(start_mke2fs(disk.blank, disk.printed, journal_mib));
  disk.file = TRY(make_file(folder, size));
  return disk;
}

Result<> NewDisk::format(const Fd& device) {
  if (TRY(wait_for(mke2fs)) != 0) return fail("make its filesystem: " + TRY(read_at(printed.get(), 0, kKiB)));
  return during("write its disk", copy_without_holes(std::exchange(blank, {}), device));
}

Result<std::string> file_name_of(const std::string& id, const char* suffix) {
  const bool has_prefix = id.starts_with("snapshot_") || id.starts_with("volume_");
  if (has_prefix && id.find_first_not_of("0123456789abcdef", id.find('_') + 1) == std::string::npos) {
    return id + suffix;
  }
  return fail("this is no disk's id");
}

// The supervisor owns the folder, but can make no file of root's.
Result<Fd> open_disk(const Fd& folder, const std::string& name, int access) {
  Fd disk = TRY(open_at(folder.get(), name, access | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
  struct stat status {};
  TRY(check(::fstat(disk.get(), &status), "stat", name));
  const mode_t for_checker = status.st_gid == wire::kCheckerUid ? S_IRGRP | S_IWGRP : 0;
  if (status.st_uid != 0 || (status.st_mode & ~for_checker) != (S_IFREG | 0600)) {
    return fail(name + " must belong to root and have the mode 600");
  }
  TRY(during(name, lock(disk, access)));
  return disk;
}

Result<Fd> copy_disk(const Fd& disk, const Fd& folder) {
  Fd copy = TRY(make_file(folder, TRY(check(::lseek(disk.get(), 0, SEEK_END), "seek"))));
  // XFS and btrfs can share the blocks.
  if (::ioctl(copy.get(), FICLONE, disk.get()) != 0) TRY(copy_without_holes(disk, copy));
  ::posix_fadvise(disk.get(), 0, 0, POSIX_FADV_DONTNEED);
  return copy;
}

Result<> name_disk(const Fd& disk, const Fd& folder, const std::string& name) {
  const std::string path = "/proc/self/fd/" + std::to_string(disk.get());
  TRY(check(::linkat(AT_FDCWD, path.c_str(), folder.get(), name.c_str(), AT_SYMLINK_FOLLOW), "name", name));
  return {};
}

// By its superblock. One with a journal stays "valid" while it is mounted, but "needs recovery".
Result<DiskState> state_of(const Fd& disk) {
  constexpr std::size_t kState = 0x3a;
  constexpr std::size_t kIncompatibleFeatures = 0x60;
  constexpr char kValid = 1;
  constexpr char kHasErrors = 2;
  constexpr char kNeedsRecovery = 4;
  const std::string block = TRY(read_at(disk.get(), 1024, 1024));
  if (block.size() < 1024 || (block[kState] & kHasErrors) != 0) return DiskState::damaged;
  const bool is_clean = block[kState] == kValid && (block[kIncompatibleFeatures] & kNeedsRecovery) == 0;
  return is_clean ? DiskState::clean : DiskState::unclean;
}

Result<> make_clean(const Fd& disk) {
  if (TRY(state_of(disk)) == DiskState::clean) return {};
  TRY(check(::fchown(disk.get(), 0, wire::kCheckerUid), "give e2fsck its disk"));
  TRY(check(::fchmod(disk.get(), 0660), "give e2fsck its disk"));
  Result<> checked = run_disk_tool("check", disk);
  TRY(check(::fchmod(disk.get(), 0600), "take its disk from e2fsck"));
  if (checked && TRY(state_of(disk)) != DiskState::clean) return fail("e2fsck could not mend its disk");
  return checked;
}

}  // namespace sandboxd
