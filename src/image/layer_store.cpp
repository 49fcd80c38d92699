#include "image/layer_store.h"

#include <set>

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "image/layer_files.h"

namespace sandboxd {
namespace {

constexpr const char* kLayersFolder = ".layers";
constexpr std::string_view kRecordEnding = ".json";
// The folders of links, in an image's folder or a draft.
constexpr const char *kOwnLinks = "/layers", *kReadOnlyLinks = "/read_only", *kHeldLinks = "/held";

std::string link_target(const std::string& id) { return std::string("../../") + kLayersFolder + "/" + id; }

Result<> write_links(const std::string& folder, const std::vector<std::string>& ids) {
  for (std::size_t at = 0; at < ids.size(); ++at) {
    const std::string path = folder + "/" + std::to_string(at);
    TRY(make_folders(folder));
    TRY(check(::symlink(link_target(ids[at]).c_str(), path.c_str()), "link", path));
  }
  return {};
}

bool has_links(const std::string& folder, const std::vector<std::string>& ids) {
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (read_link(folder + "/" + std::to_string(at)).value_or("") != link_target(ids[at])) return false;
  }
  return list_folder(folder).value_or(std::vector<std::string>()).size() == ids.size();
}

Result<> add_linked(const std::string& folder, std::set<std::string>& ids) {
  if (!exists(folder)) return {};
  for (const std::string& name : TRY(list_folder(folder))) {
    const std::string target = TRY(read_link(folder + "/" + name));
    ids.insert(target.substr(target.rfind('/') + 1));
  }
  return {};
}

}  // namespace

LayerStore LayerStore::beside(const Image& image) {
  return LayerStore(ImageStore(image.folder.substr(0, image.folder.rfind('/'))));
}

std::string LayerStore::folder() const { return images_.folder() + "/" + kLayersFolder; }

Result<bool> LayerStore::hold(const std::string& id, const ImageStore::Draft& draft) const {
  const Fd lock = TRY(images_.lock());
  const std::string path = draft.folder + kHeldLinks + "/" + id;
  TRY(make_folders(draft.folder + kHeldLinks));
  if (!exists(path)) TRY(check(::symlink(link_target(id).c_str(), path.c_str()), "link", path));
  return exists(path_of(id));
}

Result<> LayerStore::add(const std::string& id, const std::string& from) const {
  const Fd lock = TRY(images_.lock());
  TRY(make_folders(folder(), 0700));
  TRY(check(::chmod(folder().c_str(), 0700), "chmod", folder()));
  if (!exists(path_of(id))) TRY(check(::rename(from.c_str(), path_of(id).c_str()), "rename", from));
  return {};
}

Result<> LayerStore::link(const Manifest& manifest, const ImageStore::Draft& draft) const {
  const Fd lock = TRY(images_.lock());
  TRY(write_links(draft.folder + kOwnLinks, manifest.layers));
  TRY(write_links(draft.folder + kReadOnlyLinks, manifest.read_only_layers));
  return remove_tree(draft.folder + kHeldLinks);
}

bool LayerStore::has_own_links(const Image& image) {
  return has_links(image.folder + kOwnLinks, image.manifest.layers) &&
         has_links(image.folder + kReadOnlyLinks, image.manifest.read_only_layers);
}

std::optional<LayerStore::Record> LayerStore::recall(const std::string& key) const {
  const Json json = parse_json(read_file(path_of(key).append(kRecordEnding)).value_or("")).value_or(Json());
  const Field record(json, "the record");
  const auto top = record["top"].sha256();
  if (!top || !record["v"].is_version_1()) return std::nullopt;
  return Record{*top, json.value("losses", Json())};
}

Result<> LayerStore::remember(const std::string& key, const Record& record) const {
  return write_file(path_of(key).append(kRecordEnding),
                    to_text({{"v", 1}, {"top", record.top}, {"losses", record.losses}}));
}

Result<std::vector<std::string>> LayerStore::move_unused(const std::string& to) const {
  const Fd lock = TRY(images_.lock());
  std::set<std::string> used;
  for (const std::string& entry : TRY(list_folder(images_.folder()))) {
    for (const char* links : {kOwnLinks, kReadOnlyLinks, kHeldLinks}) {
      TRY(add_linked(images_.folder() + "/" + entry + links, used));
    }
  }
  std::vector<std::string> moved;
  for (const std::string& entry : TRY(list_folder(folder()))) {
    if (entry.ends_with(kRecordEnding)) {
      const auto record = recall(entry.substr(0, entry.size() - kRecordEnding.size()));
      if (!record || !used.contains(record->top)) TRY(remove_tree(path_of(entry)));
    } else if (is_sha256(entry) && !used.contains(entry)) {
      TRY(check(::rename(path_of(entry).c_str(), (to + "/" + entry).c_str()), "rename", path_of(entry)));
      moved.push_back(entry);
    }
  }
  return moved;
}

Result<LayerStore::Pruned> LayerStore::prune() const {
  Pruned pruned;
  if (!exists(folder())) return pruned;
  // A layer leaves in one step, so that half of one is never taken for the whole.
  const ImageStore::Draft bin = TRY(images_.start_draft());
  for (const std::string& id : TRY(move_unused(bin.folder))) {
    ++pruned.layers;
    pruned.bytes += TRY(layer_bytes(bin.folder + "/" + id));
  }
  TRY(remove_tree(bin.folder));
  return pruned;
}

}  // namespace sandboxd
