#include "image/import.h"

#include "base/sys/files.h"
#include "contract/policy.h"
#include "image/digest.h"
#include "image/export.h"
#include "image/image_config.h"
#include "image/platform.h"
#include "image/system_records.h"

namespace sandboxd {
namespace {

constexpr std::size_t kMaxDocument = 8 * kMiB;

template <class T>
Result<T> of_archive(Checked<T> checked) {
  if (!checked) return fail("the archive is malformed: " + checked.error().message);
  return std::move(*checked);
}

Result<Json> read_document(const Fd& file) {
  return during("the archive is malformed", parse_json(TRY(read_all(file.get(), kMaxDocument))));
}

Result<std::string> hash_in(const std::string& digest) {
  const auto reference = ImageReference::parse(digest);
  if (!reference || digest.empty() || reference->digest != digest) {
    return fail("the image names a blob " + in_quotes(digest) + ", not by SHA-256");
  }
  return digest.substr(digest.find(':') + 1);
}

Result<std::string> hash_of(const Field& descriptor) {
  return hash_in(TRY(of_archive(descriptor["digest"].text())));
}

Result<Fd> open_blob(const Fd& layout, const std::string& hash) {
  Fd blob = TRY(open_in_root(layout, "blobs/sha256/" + hash));
  if (TRY(sha256_of_file(blob)) != hash) return fail("the blob sha256:" + hash + " is damaged");
  return blob;
}

Result<Json> read_blob(const Fd& layout, const Field& descriptor) {
  return read_document(TRY(open_blob(layout, TRY(hash_of(descriptor)))));
}

std::string layer_step(std::size_t at, std::size_t count) {
  return "layer " + std::to_string(at + 1) + " of " + std::to_string(count);
}

}  // namespace

Result<bool> Importer::add_known(const std::string& hash) {
  const std::optional<Json> losses = TRY(stack_.add_known(hash));
  if (losses) omissions_.add_losses(Field(*losses, "the losses"));
  return losses.has_value();
}

Result<> Importer::add_layer(const Fd& layer, const std::string& hash, std::size_t at, std::size_t count) {
  if (TRY(add_known(hash))) {
    announce_(layer_step(at, count) + " is stored already");
    return {};
  }
  announce_("unpacking " + layer_step(at, count));
  const Json losses = TRY(stack_.add_archive(layer, hash));
  omissions_.add_losses(Field(losses, "the losses"));
  return {};
}

Result<Manifest> Importer::take_archive(const Fd& archive) {
  const std::string folder = stack_.scratch() + "/outer";
  announce_("reading the archive");
  const Json losses = TRY(stack_.unpack_apart(archive, folder));
  const Fd outer = TRY(open_folder(folder));
  const auto listing = open_in_root(outer, "manifest.json");
  const Json images = listing ? read_document(*listing).value_or(Json()) : Json();
  if (images.is_object() && images.contains("digest") && images.contains("v")) {
    return take_export(outer, to_text(images));
  }
  if (images.is_array()) return take_docker_save(outer, images);
  if (open_in_root(outer, "oci-layout")) return take_layout(outer);
  omissions_.add_losses(Field(losses, "the losses"));
  TRY(stack_.add_folder(folder));
  return adopt(Json::object());
}

Result<Manifest> Importer::take_export(const Fd& outer, const std::string& text) {
  Manifest manifest = TRY(during("its manifest", Manifest::parse(text)));
  if (manifest.architecture != host_architecture()) {
    return fail("the image is for " + in_quotes(manifest.architecture));
  }
  if (manifest.digest.empty()) return fail("its manifest has no digest");
  if (manifest.is_layered()) {
    TRY(take_exported_layers(outer, manifest.layers));
    stack_.begin_read_only();
    TRY(take_exported_layers(outer, manifest.read_only_layers));
    TRY(stack_.view());  // fails now if no cell could mount them
    return manifest;
  }
  if (!open_at(outer.get(), "root", O_PATH | O_DIRECTORY | O_NOFOLLOW)) {
    return fail("the archive has no folder root");
  }
  TRY(check(::renameat(outer.get(), "root", AT_FDCWD, (draft_ + "/root").c_str()), "rename", "root"));
  if (const auto lock = open_in_root(outer, kLockFile)) {
    TRY(write_file(draft_ + "/" + kLockFile, TRY(read_all(lock->get(), kMaxDocument))));
  }
  return manifest;
}

Result<> Importer::take_exported_layers(const Fd& outer, const std::vector<std::string>& ids) {
  for (const std::string& id : ids) {
    if (TRY(stack_.add_stored(id))) continue;
    const std::string folder = stack_.scratch() + "/" + id;
    TRY(stack_.unpack_apart(TRY(open_in_root(outer, exported_layer(id))), folder, "exported"));
    if (TRY(stack_.add_folder(folder)) != id) return fail("its layer " + id + " does not match its digest");
  }
  return {};
}

Result<Manifest> Importer::take_docker_save(const Fd& outer, const Json& images) {
  if (images.size() != 1) {
    return fail("the archive has " + std::to_string(images.size()) + " images; save just one");
  }
  const Field image(images.front(), "manifest.json");
  const std::vector<std::string> paths = TRY(of_archive(image["Layers"].texts(kMaxImageLayers)));
  for (std::size_t at = 0; at < paths.size(); ++at) {
    const Fd layer = TRY(open_in_root(outer, paths[at]));
    TRY(add_layer(layer, TRY(sha256_of_file(layer)), at, paths.size()));
  }
  return adopt(TRY(read_document(TRY(open_in_root(outer, TRY(of_archive(image["Config"].text())))))));
}

Result<std::size_t> Importer::take_stored(const std::vector<std::string>& digests) {
  for (const std::string& digest : digests) {
    const std::string hash = TRY(hash_in(digest));
    if (!TRY(add_known(hash))) break;
    announce_(layer_step(taken_.size(), digests.size()) + " is stored already");
    taken_.push_back(hash);
  }
  return taken_.size();
}

Result<Manifest> Importer::take_layout(const Fd& layout) {
  Json document = TRY(read_document(TRY(open_in_root(layout, "index.json"))));
  // No index can hold itself, since each is named by its hash.
  while (!document.contains("layers")) {
    const Field entry =
        TRY(entry_for_this_host(TRY(of_archive(Field(document, "the index")["manifests"].items()))));
    document = TRY(read_blob(layout, entry));
  }
  const Field image(document, "the manifest");
  std::vector<std::string> hashes;
  for (const Field& layer : TRY(of_archive(image["layers"].items(kMaxImageLayers)))) {
    hashes.push_back(TRY(hash_of(layer)));
  }
  if (std::ranges::mismatch(taken_, hashes).in1 != taken_.end()) {
    return fail("the image has changed in the registry meanwhile; pull it again");
  }
  for (std::size_t at = taken_.size(); at < hashes.size(); ++at) {
    TRY(add_layer(TRY(open_blob(layout, hashes[at])), hashes[at], at, hashes.size()));
  }
  return adopt(TRY(read_blob(layout, image["config"])));
}

Result<Manifest> Importer::adopt(const Json& config) {
  const Field configuration(config, "the configuration");
  Manifest manifest = TRY(read_image_config(configuration));
  omissions_.add_settings(configuration);
  const LayerView view = TRY(stack_.view());
  const Fd root = TRY(open_folder(view.root()));
  manifest.distribution = read_distribution(root);
  manifest.packages = read_system_packages(root);
  return manifest;
}

}  // namespace sandboxd
