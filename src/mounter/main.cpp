#include <sys/prctl.h>

#include <optional>
#include <span>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "confine/mounts.h"
#include "mounter/disk.h"
#include "mounter/volume.h"
#include "mounter/writable_root.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

using OrderKind = wire::DiskOrder::Kind;
using ReportKind = wire::MounterReport::Kind;

Result<> report(ReportKind kind, std::string_view text = {}, std::vector<Fd> fds = {}) {
  return send_packet(wire::kMounterSocketFd, Packet::of(wire::MounterReport{kind}, text, std::move(fds)));
}

Result<ReportKind> save(WritableRoot& root, const Fd& folder, const wire::DiskOrder& order,
                        const std::string& id) {
  const std::string name = TRY(file_name_of(id, wire::kDiskSuffix));
  const Fd disk = TRY(order.kind == OrderKind::copy ? root.copy() : root.unmount());
  if (order.kind == OrderKind::copy) TRY(report(ReportKind::copied));
  TRY(make_clean(disk));
  // One that cannot be merged is whole all the same.
  const Fd merged = order.merged_mib > 0 ? root.merge(disk, order).value_or(Fd()) : Fd();
  const Fd& kept = merged ? merged : disk;
  TRY(check(::fsync(kept.get()), "write its disk"));
  ::posix_fadvise(kept.get(), 0, 0, POSIX_FADV_DONTNEED);  // cells read it through a loop device
  TRY(name_disk(kept, folder, name));
  return merged ? ReportKind::saved_merged : ReportKind::saved;
}

// If the launcher dies, a disk keeps the name that it has been given.
Result<> take_orders(WritableRoot& root, const Fd& folder) {
  std::string live_name;
  while (auto packet = receive_packet(wire::kMounterSocketFd)) {
    const auto order = TRY(packet->take_header<wire::DiskOrder>());
    if (order.kind == OrderKind::name) {
      live_name = TRY(file_name_of(packet->bytes, wire::kLiveDiskSuffix));
      std::ignore = name_disk(root.file(), folder, live_name);  // on a full disk, the cell still goes on
    } else if (order.kind == OrderKind::copy || order.kind == OrderKind::keep) {
      const Result<ReportKind> saved = save(root, folder, order, packet->bytes);
      TRY(saved ? report(*saved) : report(ReportKind::failed, saved.error().message));
      if (order.kind == OrderKind::keep) break;
    } else {
      ::unlinkat(folder.get(), live_name.c_str(), 0);
      break;
    }
  }
  return {};
}

Result<Fd> open_snapshot(const Fd& folder, const std::string& name) {
  Fd disk = TRY(open_disk(folder, name, O_RDONLY));
  if (TRY(state_of(disk)) == DiskState::clean) return disk;
  disk.reset();
  TRY(make_clean(TRY(open_disk(folder, name, O_RDWR))));
  disk = TRY(open_disk(folder, name, O_RDONLY));
  if (TRY(state_of(disk)) != DiskState::clean) return fail(name + " has been replaced");
  return disk;
}

// Unmounting takes long. This process is the last to hold the mounts, so that no other waits for it.
Result<> serve_cell(const std::vector<std::string>& arguments, const Fd& image) {
  const bool is_writable = !arguments[0].starts_with("read_only");
  const bool has_root = arguments[0] == "any_user";
  const std::string map = arguments[0] != "read_only"
                              ? "0 " + arguments[1] + " " + std::to_string(wire::kCellUids)
                              : std::to_string(wire::kSandboxUid) + " " + arguments[1] + " 1";
  const Fd users = TRY(make_user_namespace(map, map));
  const Fd folder = TRY(open_folder("snapshots", wire::kMounterStateFd));
  CellLayers layers{users,
                    static_cast<uid_t>(leading_number(arguments[1]).value_or(0)),
                    {.has_datasets = arguments[3] == "datasets", .is_for_sandbox = !has_root}};
  std::vector<LoopDevice> snapshots;
  std::vector<Volume> volumes;
  std::vector<Fd> fds;
  for (const std::string& item : std::span(arguments).subspan(4)) {
    if (item.contains('=')) {
      const Fd of_volumes = TRY(open_folder("volumes", wire::kMounterStateFd));
      volumes.push_back(TRY(Volume::open(of_volumes, item, users, has_root ? 0 : wire::kSandboxUid)));
      fds.push_back(TRY(duplicate(volumes.back().mount.get())));
      layers.own_files.has_volumes = true;
      continue;
    }
    const Fd disk = TRY(open_snapshot(folder, TRY(file_name_of(item, wire::kDiskSuffix))));
    layers.snapshot_devices.push_back(snapshots.emplace_back(TRY(LoopDevice::share(disk))).path());
  }
  std::optional<WritableRoot> root;
  if (is_writable) {
    root.emplace(TRY(WritableRoot::make(folder, image, layers, leading_number(arguments[2]).value_or(0))));
    fds.push_back(TRY(duplicate(root->root().get())));
    fds.push_back(TRY(open_at(AT_FDCWD, "/proc/self/fd/" + std::to_string(root->file().get()), O_PATH)));
  }
  TRY(report(ReportKind::mounted, {}, std::move(fds)));
  if (root) return take_orders(*root, folder);
  std::ignore = receive_packet(wire::kMounterSocketFd);
  return {};
}

// Afterwards each disk that was live is clean, or has another name. Only a crash of the host leaves one
// unclean.
Result<> recover() {
  const Fd folder = TRY(open_folder("snapshots", wire::kMounterStateFd));
  for (const std::string& name : TRY(list_folder(folder.get()))) {
    if (!name.ends_with(wire::kLiveDiskSuffix)) continue;
    const Result<Fd> disk = open_disk(folder, name, O_RDWR);
    const Result<> cleaned = disk ? make_clean(*disk) : std::unexpected(disk.error());
    if (cleaned && ::fsync(disk->get()) == 0) continue;
    const std::string unchecked = name.substr(0, name.find('.')) + wire::kUncheckedDiskSuffix;
    TRY(check(::renameat(folder.get(), name.c_str(), folder.get(), unchecked.c_str()), "rename", name));
  }
  return {};
}

Result<> serve(const std::vector<std::string>& arguments) {
  const Fd image(wire::kMounterImageFd);
  if (arguments.size() >= 4) return serve_cell(arguments, image);
  if (arguments.size() != 1) return fail("only sandboxd starts this program");
  if (arguments[0] == "recover") return recover();
  return report(ReportKind::mounted, {}, TRY(mount_overlay(TRY(mount_layers(image, {})), nullptr)));
}

}  // namespace
}  // namespace sandboxd

// wire/mounter.h has its arguments and fds. It opens no path that a job or an image could choose.
int main(int argc, char** argv) {
  using namespace sandboxd;
  ::prctl(PR_SET_NAME, "sandboxd-mount");
  const Result<> served = serve({argv + 1, argv + argc});
  if (!served) std::ignore = report(ReportKind::failed, served.error().message);
  return served ? 0 : 1;
}
