#include "image/export.h"

#include <filesystem>

#include "base/sys/files.h"
#include "image/layer_store.h"
#include "image/microvm.h"
#include "image/system_files.h"
#include "image/tool.h"
#include "wire/layer_marks.h"

namespace sandboxd {
namespace {

Result<> pack_whole(const std::string& folder, const std::string& file, const Command& options) {
  Command tar{"tar", "--create", "--force-local", "--numeric-owner", "--sort=name", "--file", file};
  tar.insert(tar.end(), options.begin(), options.end());
  tar.insert(tar.end(), {"--directory", folder, "."});
  return run_tool(tar);
}

Result<> pack_layered(const ImageStore& store, const Image& image, const std::string& file) {
  const ImageStore::Draft parts = TRY(store.start_draft());
  TRY(write_file(parts.folder + "/manifest.json", TRY(read_file(image.folder + "/manifest.json"))));
  for (const std::string& id : image.manifest.all_layers()) {
    TRY(pack_whole(LayerStore(store).path_of(id), parts.folder + "/" + exported_layer(id),
                   {"--format=pax", "--pax-option=delete=atime,delete=ctime", "--xattrs",
                    std::string("--xattrs-include=") + kOpaqueAttribute}));
  }
  return pack_whole(parts.folder, file, {"--auto-compress"});
}

}  // namespace

Result<> write_export(const ImageStore& store, const Image& image, const std::string& file) {
  const Fd lock = TRY(hold_folder(image.folder));
  const bool is_layered = image.manifest.is_layered();
  if (is_layered || !TRY(private_paths(image.root())).empty()) ::umask(077);
  // Beside its place, and with its ending.
  const std::filesystem::path path = std::filesystem::absolute(file);
  const std::string draft = path.parent_path() / (".unfinished-" + path.filename().string());
  const Command flat_options{"--auto-compress", "--anchored",
                             std::string("--exclude=./") + kMicrovmDiskFolder};
  Result<> written =
      is_layered ? pack_layered(store, image, draft) : pack_whole(image.folder, draft, flat_options);
  if (written && ::rename(draft.c_str(), path.c_str()) != 0) written = fail_errno("write", file);
  if (!written) ::unlink(draft.c_str());
  if (is_layered) store.clear_leftovers();
  return written;
}

}  // namespace sandboxd
