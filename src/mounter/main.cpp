#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <span>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "confine/users.h"
#include "mounter/disk.h"
#include "mounter/loop_device.h"
#include "mounter/overlay.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

using Report = wire::MounterReport;

Result<> report_mounted(std::vector<Fd> fds) {
  return send_packet(wire::kMounterSocketFd, Packet::of(Report{Report::Kind::mounted}, {}, std::move(fds)));
}

// Lets go of the filesystem, and has what is left of it take no more of the host's disk than its files do.
Result<> unmount_to_keep(std::vector<Fd> mounts, const LoopDevice& loop) {
  mounts.front().reset();
  TRY(check(::syncfs(mounts.back().get()), "write its disk"));
  fstrim_range all{.len = UINT64_MAX};
  ::ioctl(mounts.back().get(), FITRIM, &all);  // the host's filesystem may have no holes
  mounts.clear();
  return loop.await_unmount();
}

// Unmounting takes long. This process is the last to hold the mounts, so that no other waits for it.
Result<> serve_writable_root(const std::vector<std::string>& arguments, const Fd& image) {
  const Fd folder(wire::kMounterSnapshotsFd);
  const auto first_uid = static_cast<uid_t>(leading_number(arguments[1]).value_or(0));
  NewDisk disk = TRY(NewDisk::start(folder, leading_number(arguments[2]).value_or(0)));
  const LoopDevice loop = TRY(LoopDevice::attach(disk.file, false));
  const Fd users = TRY(make_namespace_of_users(first_uid));
  WritablePart part{users, first_uid, loop.path()};
  std::vector<LoopDevice> snapshots;
  for (const std::string& id : std::span(arguments).subspan(4)) {
    snapshots.push_back(TRY(LoopDevice::share(TRY(open_snapshot(folder, id)))));
    part.snapshot_devices.push_back(snapshots.back().path());
  }
  part.own_files = {.has_datasets = arguments[3] == "datasets",
                    .is_for_sandbox = arguments[0] == "sandbox",
                    .is_from_snapshot = !snapshots.empty()};
  std::vector<Fd> layers = TRY(mount_layers(image, users));
  TRY(disk.format(loop.device()));
  std::vector<Fd> mounts = TRY(mount_overlay(std::exchange(layers, {}), &part));

  Fd root = TRY(duplicate(mounts.front().get()));
  Fd disk_file = TRY(open_at(AT_FDCWD, "/proc/self/fd/" + std::to_string(disk.file.get()), O_PATH));
  TRY(report_mounted(fd_list(std::move(root), std::move(disk_file))));
  const auto order = receive_packet(wire::kMounterSocketFd);
  if (!order) return {};
  TRY(unmount_to_keep(std::move(mounts), loop));
  return keep_as_snapshot(disk.file, folder, order->bytes);
}

Result<> serve(const std::vector<std::string>& arguments) {
  const Fd image(wire::kMounterImageFd);
  if (arguments.size() >= 4) return serve_writable_root(arguments, image);
  if (arguments.size() != 1) return fail("only sandboxd starts this program");
  return report_mounted(TRY(mount_overlay(TRY(mount_layers(image, {})), nullptr)));
}

}  // namespace
}  // namespace sandboxd

// wire/mounter.h has its arguments and fds. It opens no path that a job or an image could choose.
int main(int argc, char** argv) {
  using namespace sandboxd;
  ::prctl(PR_SET_NAME, "sandboxd-mount");
  const Result<> served = serve({argv + 1, argv + argc});
  if (served) return 0;
  const wire::MounterReport failure{wire::MounterReport::Kind::failed};
  std::ignore = send_packet(wire::kMounterSocketFd, Packet::of(failure, served.error().message));
  return 1;
}
