#include "image/overlay.h"

#include <sched.h>

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "confine/capabilities.h"
#include "confine/mounts.h"
#include "image/layer_user.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

// With these off, a layer means the same on any host and above any other layers.
constexpr const char* kPlainFormat = "index=off,metacopy=off,redirect_dir=off,xino=off";

Result<> explained(Result<> mounted) {
  if (!mounted) {
    mounted.error().message +=
        "; layered images need Linux 6.1 or later with overlayfs, and an image folder on ext4, XFS or btrfs";
  }
  return mounted;
}

Result<std::string> make_new_folder(const std::string& scratch) {
  std::string folder = scratch + "/mount-" + random_hex(8);
  TRY(make_folders(folder));
  return folder;
}

// Gives the option that names the layers. It has room for 256 only as short links in the working folder.
Result<std::string> link_lower_layers(const std::vector<std::string>& layers) {
  TRY(make_folders("empty"));  // an overlay needs one, and two if it has no upper folder
  std::string option = "lowerdir=";
  for (std::size_t at = layers.size(); at-- > 0;) {
    TRY(check(::symlink(layers[at].c_str(), std::to_string(at).c_str()), "link", layers[at]));
    option += std::to_string(at) + ":";
  }
  return option + "empty";
}

Result<> attach_idmapped(const std::string& folder, const std::string& target, const Fd& user_namespace) {
  const Fd source = TRY(open_folder(folder));
  return attach_mount(TRY(copy_mount(source.get(), MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, user_namespace)),
                      target);
}

}  // namespace

Result<> enter_writable_overlay(const std::string& store, const std::vector<std::string>& layers,
                                const std::string& upper, const std::string& scratch,
                                const Fd& user_namespace) {
  const std::string mapped_store = scratch + "/mapped";
  const auto mapped = [&](const std::string& path) { return mapped_store + path.substr(store.size()); };
  TRY(make_mounts_private());
  TRY(make_folders(mapped_store));
  TRY(explained(attach_idmapped(store, mapped_store, user_namespace)));
  const std::string work = TRY(make_new_folder(scratch));
  // The links are made anew for each layer, which would be slow on a disk.
  const std::string links = TRY(make_new_folder(scratch));
  TRY(mount_new("tmpfs", links, MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700,size=2m,nr_inodes=512"));
  TRY(check(::chdir(links.c_str()), "enter", links));
  TRY(make_folders("merged"));
  for (const auto& [name, folder] : {std::pair{"upper", upper}, {"work", work}}) {
    TRY(check(::symlink(mapped(folder).c_str(), name), "link", folder));
  }
  std::vector<std::string> lower;
  for (const std::string& layer : layers) lower.push_back(mapped(layer));
  const std::string options =
      TRY(link_lower_layers(lower)) + ",upperdir=upper,workdir=work,volatile," + kPlainFormat;
  // The overlay writes as whoever mounted it, whose uid must therefore be a mapped one.
  TRY(take_identity(kFirstLayerId, kFirstLayerId));
  TRY(explained(mount_new("overlay", "merged", MS_NOSUID | MS_NODEV | MS_NOEXEC, options)));
  TRY(check(::chdir("merged"), "enter the overlay"));
  return {};
}

Result<LayerView> LayerView::mount(const std::vector<std::string>& layers, const std::string& scratch) {
  TRY(check(::unshare(CLONE_NEWNS), "make a mount namespace"));
  TRY(make_mounts_private());
  const std::string target = TRY(make_new_folder(scratch));
  TRY(run_child("mounting the layers", 0, [&]() -> Result<> {
    const std::string links = TRY(make_new_folder(scratch));
    TRY(check(::chdir(links.c_str()), "enter", links));
    const std::string options = TRY(link_lower_layers(layers));
    return explained(mount_new("overlay", target, MS_RDONLY | MS_NOSUID | MS_NODEV, options));
  }));
  return LayerView(target);
}

LayerView::~LayerView() {
  if (!root_.empty()) ::umount2(root_.c_str(), MNT_DETACH);
}

}  // namespace sandboxd
