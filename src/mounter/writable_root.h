#pragma once

#include "mounter/loop_device.h"
#include "mounter/overlay.h"
#include "wire/mounter.h"

namespace sandboxd {

// An overlay of an image, some snapshots, and a new disk.
class WritableRoot {
 public:
  // `folder` is that of the snapshots. It must outlive this, as must the image and the users.
  static Result<WritableRoot> make(const Fd& folder, const Fd& image, CellLayers layers, std::uint64_t mib);

  [[nodiscard]] const Fd& root() const { return mounts_.front(); }
  [[nodiscard]] const Fd& file() const { return file_; }

  // The cell's processes must stand still meanwhile. The copy is as if the host had crashed after a sync.
  Result<Fd> copy() const;
  // Lets go of the filesystem, and gives its disk.
  Result<Fd> unmount();
  // One disk for what `disk`, which is clean, and all but the lowest snapshots have changed.
  Result<Fd> merge(const Fd& disk, const wire::DiskOrder& order) const;

 private:
  WritableRoot(const Fd& folder, const Fd& image, CellLayers layers, Fd file, LoopDevice loop);
  Result<> flush() const;

  const Fd &folder_, &image_;
  CellLayers layers_;
  Fd file_;
  LoopDevice loop_;
  std::vector<Fd> mounts_;
};

}  // namespace sandboxd
