#include "mounter/writable_root.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/sys/files.h"
#include "mounter/disk.h"
#include "mounter/disk_tool.h"

namespace sandboxd {

WritableRoot::WritableRoot(const Fd& folder, const Fd& image, CellLayers layers, Fd file, LoopDevice loop)
    : folder_(folder),
      image_(image),
      layers_(std::move(layers)),
      file_(std::move(file)),
      loop_(std::move(loop)) {
  layers_.device = loop_.path();
}

Result<WritableRoot> WritableRoot::make(const Fd& folder, const Fd& image, CellLayers layers,
                                        std::uint64_t mib) {
  NewDisk disk = TRY(NewDisk::start(folder, mib));
  LoopDevice loop = TRY(LoopDevice::attach(disk.file, false));
  WritableRoot made(folder, image, std::move(layers), std::move(disk.file), std::move(loop));
  const std::vector<Fd> of_image = TRY(mount_layers(image, made.layers_.users));
  TRY(disk.format(made.loop_.device()));
  made.mounts_ = TRY(mount_overlay(of_image, &made.layers_));
  return made;
}

// Its file then takes no more of the host's disk than its files do.
Result<> WritableRoot::flush() const {
  TRY(check(::syncfs(mounts_.back().get()), "write its disk"));
  fstrim_range all{.len = UINT64_MAX};
  ::ioctl(mounts_.back().get(), FITRIM, &all);  // the host's filesystem may have no holes
  if (TRY(state_of(file_)) != DiskState::damaged) return {};
  return fail("its filesystem has met an error, as when the host's disk is full");
}

Result<Fd> WritableRoot::copy() const {
  TRY(flush());
  return copy_disk(file_, folder_);
}

Result<Fd> WritableRoot::unmount() {
  mounts_.front().reset();
  TRY(flush());
  mounts_.clear();
  TRY(loop_.await_unmount());
  if (TRY(state_of(file_)) != DiskState::clean) return fail("its filesystem was not unmounted cleanly");
  return duplicate(file_.get());
}

// The kernel works out the difference, as it does for a cell: a confined process makes a new root like the
// old.
Result<Fd> WritableRoot::merge(const Fd& disk, const wire::DiskOrder& order) const {
  const LoopDevice newest = TRY(LoopDevice::attach(disk, true));
  CellLayers all = layers_;
  all.snapshot_devices.push_back(newest.path());
  all.device.clear();
  const std::vector<Fd> source = TRY(mount_overlay(TRY(mount_layers(image_, all.users)), &all));
  CellLayers kept = layers_;
  kept.snapshot_devices.resize(std::min(order.kept_layers, kept.snapshot_devices.size()));
  WritableRoot target = TRY(make(folder_, image_, std::move(kept), std::min(order.merged_mib, 8 * kMiB)));
  TRY(run_disk_tool("merge", source.front(), target.root(), all.users));
  return target.unmount();
}

}  // namespace sandboxd
