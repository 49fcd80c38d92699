#include "image/microvm.h"

#include <sys/stat.h>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "image/debs.h"
#include "image/layer_store.h"
#include "image/overlay.h"
#include "image/system_files.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

Result<> run_script(const Command& arguments) {
  Command command{"bash", TRY(install_prefix()) + "/share/sandboxd/prepare_microvm.sh"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return run_tool(command);
}

// What was there takes the draft's name, and is cleared away once nobody holds it.
Result<> publish(const ImageStore& store, const ImageStore::Draft& draft, const std::string& path,
                 mode_t mode) {
  TRY(check(::fchmod(draft.lock.get(), mode), "chmod", draft.folder));
  TRY(check(::syncfs(draft.lock.get()), "sync", draft.folder));
  const Fd lock = TRY(store.lock());
  const unsigned flags = exists(path) ? RENAME_EXCHANGE : 0;
  TRY(check(::renameat2(AT_FDCWD, draft.folder.c_str(), AT_FDCWD, path.c_str(), flags), "publish", path));
  return {};
}

Result<> prepare_runtime(const ImageStore& store, const std::string& scratch) {
  const std::string path = store.folder() + "/" + kMicrovmRuntimeFolder;
  const ImageStore::Draft draft = TRY(store.start_draft());
  Command arguments{"runtime", draft.folder, path, scratch};
  const Command apt = TRY(update_private_apt(scratch));
  arguments.insert(arguments.end(), apt.begin(), apt.end());
  TRY(run_script(arguments));
  const bool is_unchanged = exists(path) && ask_tool({"diff", "--recursive", "--brief", path, draft.folder});
  if (is_unchanged) return {};
  return publish(store, draft, path, 0755);
}

// An image never changes, so neither does its disk.
Result<> prepare_disk(const ImageStore& store, const Image& image, const Announce& announce) {
  const std::string path = image.folder + "/" + kMicrovmDiskFolder;
  if (exists(path + "/root/disk")) return {};
  announce(image.manifest.name + ": writing its disk");
  const Fd held = TRY(hold_folder(image.folder));
  const ImageStore::Draft draft = TRY(store.start_draft());
  TRY(make_folders(draft.folder + "/root"));
  const std::string disk = draft.folder + "/root/disk";
  if (image.manifest.is_layered()) {
    std::vector<std::string> layers;
    for (const std::string& id : image.manifest.all_layers()) layers.push_back(LayerStore(store).path_of(id));
    const ImageStore::Draft scratch = TRY(store.start_draft());
    const LayerView view = TRY(LayerView::mount(layers, scratch.folder));
    TRY(run_script({"disk", view.root(), disk}));
  } else {
    TRY(run_script({"disk", image.root(), disk}));
  }
  // The disk must not show the host's users what the image's own files keep from them.
  const bool is_private = image.manifest.is_layered() || !TRY(private_paths(image.root())).empty();
  return publish(store, draft, path, is_private ? 0700 : 0755);
}

Result<> prepare_all(const ImageStore& store, const std::vector<Image>& images, const Announce& announce) {
  const ImageStore::Draft scratch = TRY(store.start_draft());
  TRY(during("QEMU and the guest's kernel", prepare_runtime(store, scratch.folder)));
  for (const Image& image : images) {
    TRY(during("image " + in_quotes(image.manifest.name), prepare_disk(store, image, announce)));
  }
  // A daemon watches only the image folder itself, so this is how it learns of new disks.
  const std::string renamed = scratch.folder + ".done";
  TRY(check(::rename(scratch.folder.c_str(), renamed.c_str()), "rename", scratch.folder));
  return {};
}

}  // namespace

bool suits_microvm(const Image& image) {
  return !image.manifest.is_layered() || !image.manifest.read_only_layers.empty();
}

Result<> prepare_microvm(const ImageStore& store, const std::vector<Image>& images,
                         const Announce& announce) {
  if (host_architecture() != "x86_64") {
    return fail("the microVM tier needs an x86-64 host, since QEMU's microvm machine exists for no other");
  }
  if (!is_installed("apt-get")) return fail("the guest's kernel comes through apt-get, on Debian or Ubuntu");
  if (!is_installed("qemu-system-x86_64")) {
    return fail("the microVM tier needs QEMU; run: sudo apt-get install qemu-system-x86");
  }
  ::umask(022);
  Result<> prepared = prepare_all(store, images, announce);
  store.clear_leftovers();
  return prepared;
}

}  // namespace sandboxd
