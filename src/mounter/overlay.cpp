#include "mounter/overlay.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"
#include "confine/mounts.h"

namespace sandboxd {
namespace {

constexpr unsigned long kHarmless = MS_NOSUID | MS_NODEV;
constexpr const char* kWorkFolder = "/tmp";  // any would do

// The names are short, since all must fit in the overlay's page of options.
class Stack {
 public:
  Result<> push(const Fd& layer) {
    const std::string name = std::to_string(count_++);
    TRY(make_folders(name));
    TRY(attach_mount(layer, name));
    names_ = name + ":" + names_;
    return {};
  }
  // Beneath all is an empty folder, since an overlay needs two layers.
  [[nodiscard]] std::string options() const {
    return "index=off,metacopy=off,xino=auto,lowerdir=" + names_ + "empty";
  }

 private:
  std::size_t count_ = 0;
  std::string names_;
};

// Nothing waits for the host's disk.
constexpr const char* kHasty = "nobarrier,noauto_da_alloc";

Result<Fd> add_writable_disk(const CellLayers& cell, const Fd& newest_snapshot) {
  Fd disk = TRY(mount_disk(cell.device, 0, kHasty));
  for (const char* name : {"upper", "work"}) TRY(check(::mkdirat(disk.get(), name, 0755), "make", name));
  TRY(check(::fchdir(TRY(open_folder("upper", disk.get())).get()), "enter", "upper"));
  TRY(make_own_files(cell.own_files, newest_snapshot));
  TRY(check(::chdir(kWorkFolder), "enter", kWorkFolder));
  TRY(attach_mount(TRY(copy_mount(disk.get(), 0, cell.users)), "disk"));
  // The overlay acts as whoever mounts it, and can make files only as a user that the disk has.
  TRY(take_identity(cell.first_uid, cell.first_uid));
  return disk;
}

Result<std::vector<Fd>> put_together(const std::vector<Fd>& layers, const CellLayers* cell) {
  for (const char* name : {"disk", "empty", "root"}) TRY(make_folders(name));
  Stack stack;
  for (const Fd& layer : layers) TRY(stack.push(layer));
  Fd snapshot;
  for (const std::string& device : cell != nullptr ? cell->snapshot_devices : std::vector<std::string>()) {
    snapshot = TRY(open_folder("upper", TRY(mount_disk(device, MS_RDONLY, kHasty)).get()));
    TRY(stack.push(TRY(copy_mount(snapshot.get(), kReadOnlyMount, cell->users))));
  }
  std::vector<Fd> mounts;
  if (cell == nullptr || cell->device.empty()) {
    const char* renames = cell != nullptr ? ",redirect_dir=follow" : "";
    TRY(mount_new("overlay", "root", kHarmless | MS_RDONLY, stack.options() + renames));
  } else {
    mounts.push_back(TRY(add_writable_disk(*cell, snapshot)));
    // `volatile` makes fsync free. What is to outlive a crash of the host belongs in a snapshot or volume.
    TRY(mount_new("overlay", "root", kHarmless,
                  stack.options() + ",upperdir=disk/upper,workdir=disk/work,redirect_dir=on,volatile"));
  }
  mounts.insert(mounts.begin(), TRY(copy_mount(TRY(open_folder("root")).get(), 0)));
  return mounts;
}

}  // namespace

Result<std::vector<Fd>> mount_apart(const std::function<Result<std::vector<Fd>>()>& make) {
  const auto make_in_empty_folder = [&]() -> Result<std::vector<Fd>> {
    TRY(make_mounts_private());
    TRY(mount_new("tmpfs", kWorkFolder, kHarmless, "mode=0755,size=4k,nr_inodes=1024"));
    TRY(check(::chdir(kWorkFolder), "enter", kWorkFolder));
    return make();
  };
  SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
  const Process child = TRY(start_process(CLONE_NEWNS, [&] {
    auto mounts = make_in_empty_folder();
    const Packet answer = mounts ? Packet{"0", std::move(*mounts)} : Packet{mounts.error().message};
    return send_packet(sockets.theirs.get(), answer) ? 0 : 1;
  }));
  sockets.theirs.reset();
  TRY(wait_for(child));
  Packet answer = TRY(receive_packet(sockets.ours.get()));
  if (answer.fds.empty()) return fail(answer.bytes);
  return std::move(answer.fds);
}

// Nothing is read or zeroed ahead of need.
Result<Fd> mount_disk(const std::string& device, unsigned long flags, const std::string& options) {
  const std::string folder = device.substr(device.rfind('/') + 1);
  const std::string all_options = "errors=remount-ro,noinit_itable,no_prefetch_block_bitmaps," + options;
  TRY(make_folders(folder));
  TRY(check(
      ::mount(device.c_str(), folder.c_str(), "ext4", flags | kHarmless | MS_NOATIME, all_options.c_str()),
      "mount", device));
  return open_folder(folder);
}

Result<std::vector<Fd>> mount_layers(const Fd& image, const Fd& users) {
  std::vector<std::string> paths;
  if (exists("root", image.get())) paths.emplace_back("root");
  for (const std::string folder : {"layers/", "read_only/"}) {
    for (int index = 0; read_link(folder + std::to_string(index), image.get()); ++index) {
      paths.push_back(folder + std::to_string(index));
    }
    if (users) break;
  }
  std::vector<Fd> layers;
  for (const std::string& path : paths) {
    const Fd layer = TRY(open_folder(path, image.get()));
    layers.push_back(TRY(copy_mount(layer.get(), kReadOnlyMount, users)));
  }
  return layers;
}

Result<std::vector<Fd>> mount_overlay(const std::vector<Fd>& layers, const CellLayers* cell) {
  return mount_apart([&] { return put_together(layers, cell); });
}

}  // namespace sandboxd
