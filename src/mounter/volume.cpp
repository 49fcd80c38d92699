#include "mounter/volume.h"

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "confine/mounts.h"
#include "mounter/disk.h"
#include "mounter/overlay.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

Result<> create(const Fd& folder, const std::string& name, std::uint64_t mib) {
  NewDisk disk = TRY(NewDisk::start(folder, mib, true));
  TRY(disk.format(disk.file));
  TRY(check(::fsync(disk.file.get()), "write its disk"));
  TRY(name_disk(disk.file, folder, name));
  TRY(check(::fsync(folder.get()), "sync the folder of", name));
  return {};
}

// The cell gets only this folder, so it cannot replace it, nor see lost+found.
Result<std::vector<Fd>> mount_files(const LoopDevice& loop, const Fd& users, uid_t owner) {
  const Fd disk = TRY(mount_disk(loop.path(), 0, "discard"));
  ::umask(0);
  if (::mkdirat(disk.get(), "files", 0777) == 0) {
    TRY(check(::fchownat(disk.get(), "files", owner, owner, 0), "chown", "files"));
  }
  return fd_list(TRY(copy_mount(TRY(open_beneath(disk, "files")).get(), 0, users)));
}

}  // namespace

Result<Volume> Volume::open(const Fd& folder, const std::string& item, const Fd& users, uid_t owner) {
  const std::size_t sign = item.rfind('=');
  const std::string name = TRY(file_name_of(item.substr(0, sign), wire::kDiskSuffix));
  if (!exists(name, folder.get())) {
    TRY(create(folder, name, leading_number(item.substr(sign + 1)).value_or(0)));
  }
  const Fd disk = TRY(open_disk(folder, name, O_RDWR));
  TRY(make_clean(disk));
  LoopDevice loop = TRY(LoopDevice::attach(disk, false));
  std::vector<Fd> mounts = TRY(mount_apart([&] { return mount_files(loop, users, owner); }));
  return Volume{std::move(loop), std::move(mounts.front())};
}

}  // namespace sandboxd
