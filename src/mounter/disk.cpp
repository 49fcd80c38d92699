#include "mounter/disk.h"

#include <sys/stat.h>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "wire/mounter.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

// Each feature is named, so that the host's mke2fs.conf adds none. There is no journal, since a disk that was
// not unmounted cleanly is never mounted again.
constexpr const char* kFeatures =
    "-Onone,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,huge_file,large_file,"
    "sparse_super,sparse_super2,uninit_bg";

Result<Process> start_mke2fs(const Fd& file, const Fd& printed) {
  const std::vector<std::string> command{"mke2fs",
                                         "-q",
                                         "-F",
                                         "-b4096",
                                         "-I256",
                                         "-m0",
                                         "-i" + std::to_string(kMiB / wire::kFilesPerMib),
                                         kFeatures,
                                         "-Elazy_itable_init=1,nodiscard,num_backup_sb=0",
                                         "/proc/self/fd/0"};
  return start_process(0, [&] {
    ::setenv("PATH", "/usr/sbin:/sbin", 1);
    ::setenv("MKE2FS_CONFIG", "/dev/null", 1);
    if (!keep_only_fds({file.get(), printed.get(), printed.get()})) return 1;
    std::ignore = write_all(STDERR_FILENO, execute(command).message + "; install e2fsprogs");
    return 1;
  });
}

Result<> copy_without_holes(const Fd& from, const Fd& to) {
  for (off_t start = 0; (start = ::lseek(from.get(), start, SEEK_DATA)) >= 0;) {
    const off_t end = TRY(check(::lseek(from.get(), start, SEEK_HOLE), "seek"));
    TRY(check(::lseek(to.get(), start, SEEK_SET), "seek"));
    const auto size = static_cast<std::size_t>(end - start);
    TRY(write_all(to.get(), TRY(read_at(from.get(), static_cast<std::uint64_t>(start), size))));
    start = end;
  }
  return {};
}

Result<std::string> file_name_of(const std::string& id) {
  constexpr std::string_view kPrefix = "snapshot_";
  if (!id.starts_with(kPrefix) ||
      id.find_first_not_of("0123456789abcdef", kPrefix.size()) != std::string::npos) {
    return fail("this is no snapshot's id");
  }
  return id + wire::kDiskSuffix;
}

// By the state in its superblock.
Result<> check_clean(const Fd& disk) {
  constexpr std::uint64_t kStateOffset = 1024 + 0x3a;
  if (TRY(read_at(disk.get(), kStateOffset, 2)) == std::string("\1\0", 2)) return {};
  return fail("its filesystem has met an error, as when the host's disk is full");
}

}  // namespace

Result<NewDisk> NewDisk::start(const Fd& folder, std::uint64_t mib) {
  // The tables of inodes take a sixteenth.
  const auto size = static_cast<off_t>((mib * kMiB * 16 / 15) + (256 * kKiB));
  NewDisk disk;
  disk.blank = TRY(memory_file("blank", ""));
  disk.printed = TRY(memory_file("printed", ""));
  TRY(check(::ftruncate(disk.blank.get(), size), "size its disk"));
  disk.mke2fs = TRY(start_mke2fs(disk.blank, disk.printed));
  disk.file =
      TRY(during("make its disk in the state folder", open_at(folder.get(), ".", O_RDWR | O_TMPFILE, 0600)));
  TRY(check(::ftruncate(disk.file.get(), size), "size its disk"));
  return disk;
}

Result<> NewDisk::format(const Fd& device) {
  if (TRY(wait_for(mke2fs)) != 0) return fail("make its filesystem: " + TRY(read_at(printed.get(), 0, kKiB)));
  return during("write its disk", copy_without_holes(std::exchange(blank, {}), device));
}

// The supervisor owns the folder, but can make no file of root's.
Result<Fd> open_snapshot(const Fd& folder, const std::string& id) {
  Fd disk = TRY(open_at(folder.get(), TRY(file_name_of(id)), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
  struct stat status {};
  TRY(check(::fstat(disk.get(), &status), "stat", id));
  if (status.st_uid != 0 || status.st_mode != (S_IFREG | 0600)) {
    return fail(id + " must belong to root and have the mode 600");
  }
  TRY(during(id, check_clean(disk)));
  return disk;
}

Result<> keep_as_snapshot(const Fd& disk, const Fd& folder, const std::string& id) {
  const std::string name = TRY(file_name_of(id));
  TRY(check_clean(disk));
  TRY(check(::fsync(disk.get()), "write its disk"));
  const std::string path = "/proc/self/fd/" + std::to_string(disk.get());
  TRY(check(::linkat(AT_FDCWD, path.c_str(), folder.get(), name.c_str(), AT_SYMLINK_FOLLOW), "name", name));
  return {};
}

}  // namespace sandboxd
