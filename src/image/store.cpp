#include "image/store.h"

#include <sys/file.h>

#include <algorithm>
#include <thread>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

constexpr std::string_view kImagePrefix = "sha256-";
constexpr const char* kLeftoverPrefix = ".unnamed-";
// Then comes a random part, a dot, and the entry that it was.
constexpr const char* kRemovedPrefix = ".removed-";

std::string entry_before_removal(const std::string& entry) { return entry.substr(entry.rfind('.') + 1); }

std::string entry_of(std::string digest) {
  std::ranges::replace(digest, ':', '-');
  return digest;
}

Result<> rename_path(const std::string& from, const std::string& to) {
  TRY(check(::rename(from.c_str(), to.c_str()), "rename", from));
  return {};
}

// A record's file takes these names in turn, so one that is renamed meanwhile is still found.
Result<bool> names_image(const Fd& snapshots, const std::string& entry) {
  for (const std::string& name : TRY(list_folder(snapshots.get()))) {
    if (!name.ends_with(wire::kDiskSuffix)) continue;
    for (const char* suffix : {".promise", ".json", ".hidden"}) {
      const Result<Fd> file = open_in_root(snapshots, name.substr(0, name.find('.')) + suffix);
      if (!file && file.error().code == ENOENT) continue;
      if (!file) return std::unexpected(file.error());
      if (TRY(read_all(file->get(), 8 * kMiB)).contains(entry.substr(kImagePrefix.size()))) return true;
    }
  }
  return false;
}

}  // namespace

ImageStore::ImageStore(std::string folder)
    : ImageStore(std::move(folder), [](const std::string& path, bool is_link) {
        return open_at(AT_FDCWD, path, is_link ? O_PATH | O_NOFOLLOW : O_RDONLY);
      }) {}

Result<Fd> ImageStore::lock() const {
  Fd store = TRY(open_folder(folder_));
  TRY(check(::flock(store.get(), LOCK_EX), "lock", folder_));
  return store;
}

std::string ImageStore::entry_named(const std::string& name) const {
  const Result<Fd> link = open_(folder_ + "/" + name, true);
  return link ? read_link("", link->get()).value_or("") : "";
}

Result<Image> ImageStore::load(const std::string& entry) const {
  Image image{.folder = folder_ + "/" + entry};
  const std::string path = image.folder + "/manifest.json";
  image.manifest = TRY(during(path, Manifest::parse(TRY(read_all(TRY(open_(path, false)).get())))));
  if (entry_of(image.manifest.digest) != entry_before_removal(entry)) {
    return fail(path + " names another digest than its folder");
  }
  return image;
}

Result<ImageStore::NamesByEntry> ImageStore::read_names() const {
  NamesByEntry names;
  for (const std::string& entry : TRY(list_opened_folder(TRY(open_(folder_, false))))) {
    if (is_plain_name(entry)) {
      names[entry_named(entry)].push_back(entry);
    } else {
      names.try_emplace(entry);
    }
  }
  return names;
}

Result<Image> ImageStore::find(const ImageReference& reference) const {
  const std::string entry =
      reference.digest.empty() ? entry_named(reference.name) : entry_of(reference.digest);
  if (!entry.empty() && open_(folder_ + "/" + entry, true)) {
    Image image = TRY(load(entry));
    image.names = TRY(read_names())[entry];
    return image;
  }
  const std::string message =
      reference.digest.empty()
          ? "image " + in_quotes(reference.name) + " is not built; run: sudo sbx image build " +
                reference.name + (folder_ == kDefaultImageFolder ? "" : " --image-dir " + in_quotes(folder_))
          : "image " + reference.digest + " is not in " + folder_ +
                "; `sbx image list` shows the digests that are";
  return std::unexpected(Error{message, ENOENT});
}

Result<std::vector<Image>> ImageStore::list(std::vector<Error>* damaged) const {
  std::vector<Image> images;
  Result<NamesByEntry> entries = read_names();
  if (!entries && entries.error().code == ENOENT) return images;
  for (auto& [entry, names] : TRY(std::move(entries))) {
    if (!entry.starts_with(kImagePrefix) || is_plain_name(entry)) continue;
    if (Result<Image> image = load(entry)) {
      images.emplace_back(std::move(*image)).names = std::move(names);
    } else if (damaged != nullptr) {
      damaged->push_back(image.error());
    }
  }
  std::ranges::sort(
      images, {}, [](const Image& image) { return std::pair(image.manifest.name, image.manifest.created); });
  return images;
}

std::vector<Image> ImageStore::list_removed() const {
  std::vector<Image> images;
  for (const auto& [entry, names] : read_names().value_or(NamesByEntry())) {
    if (!entry.starts_with(kRemovedPrefix)) continue;
    if (Result<Image> image = load(entry)) images.push_back(std::move(*image));
  }
  return images;
}

Result<ImageStore::Draft> ImageStore::start_draft() const {
  TRY(make_folders(folder_));
  clear_leftovers();
  // Keeps another build from clearing the draft away before it is locked.
  const Fd store = TRY(lock());
  Draft draft{.folder = folder_ + "/" + kLeftoverPrefix + random_hex(8)};
  TRY(make_folders(draft.folder, 0700));
  draft.lock = TRY(hold_folder(draft.folder));
  return draft;
}

Result<> ImageStore::publish(const Draft& draft, const Manifest& manifest) const {
  TRY(write_file(draft.folder + "/manifest.json", to_text(manifest.to_json(), 1) + "\n"));
  TRY(check(::fchmod(draft.lock.get(), 0755), "chmod", draft.folder));
  TRY(check(::syncfs(draft.lock.get()), "sync", draft.folder));
  const std::string entry = entry_of(manifest.digest);
  const std::string path = folder_ + "/" + entry;
  const Fd store = TRY(lock());
  // What is there under this digest may be damaged, so the new copy takes its place.
  if (::renameat2(AT_FDCWD, draft.folder.c_str(), AT_FDCWD, path.c_str(),
                  exists(path) ? RENAME_EXCHANGE : 0) != 0) {
    return fail_errno("rename", draft.folder);
  }
  const std::string link = draft.folder + ".name";
  TRY(check(::symlink(entry.c_str(), link.c_str()), "link", link));
  return rename_path(link, folder_ + "/" + manifest.name);
}

// By the records of each daemon that has left a link here, which need not be running. In doubt, yes.
bool ImageStore::has_snapshots_on(const std::string& entry) const {
  const std::string links = folder_ + "/" + kSnapshotLinksFolder;
  const auto needs_it = [&](const std::string& link) {
    const Result<Fd> snapshots = open_folder(links + "/" + link);
    return snapshots ? names_image(*snapshots, entry).value_or(true) : snapshots.error().code != ENOENT;
  };
  return std::ranges::any_of(list_folder(links).value_or(std::vector<std::string>()), needs_it);
}

Result<bool> ImageStore::remove(const ImageReference& reference) const {
  const std::string entry =
      reference.digest.empty() ? entry_named(reference.name) : entry_of(reference.digest);
  if (entry.empty() || !exists(folder_ + "/" + entry)) {
    return fail("there is no image " +
                in_quotes(reference.digest.empty() ? reference.name : reference.digest) + " in " + folder_);
  }
  // Without reading the manifest, so that a damaged image can go too.
  bool is_still_named = false;
  for (const std::string& name : TRY(list_folder(folder_))) {
    if (read_link(folder_ + "/" + name).value_or("") != entry) continue;
    if (reference.digest.empty() && name != reference.name) {
      is_still_named = true;
    } else {
      TRY(remove_tree(folder_ + "/" + name));
    }
  }
  if (!is_still_named) {
    const Fd store = TRY(lock());
    TRY(rename_path(folder_ + "/" + entry, folder_ + "/" + kRemovedPrefix + random_hex(8) + "." + entry));
  }
  if (!is_still_named && has_snapshots_on(entry)) return false;
  // A daemon lets go of the image a moment after it sees it leave.
  for (int tries = 0; tries < 20; ++tries) {
    if (clear_leftovers()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

bool ImageStore::clear_leftovers() const {
  const Result<Fd> store = lock();
  if (!store) return false;
  bool is_clear = true;
  for (const std::string& entry : list_folder(folder_).value_or(std::vector<std::string>{})) {
    const bool is_removed_image = entry.starts_with(kRemovedPrefix);
    if (!is_removed_image && !entry.starts_with(kLeftoverPrefix)) continue;
    std::string path = folder_ + "/" + entry;
    const auto folder = open_folder(path);
    if (folder && ::flock(folder->get(), LOCK_EX | LOCK_NB) != 0) {
      is_clear = false;
      continue;
    }
    if (is_removed_image) {
      // Only now, since a cell that held it may have become a snapshot.
      const std::string removed = entry_before_removal(entry);
      if (!exists(folder_ + "/" + removed) && has_snapshots_on(removed)) continue;
      // So that half of one is never taken for the whole.
      const std::string bin = folder_ + "/" + kLeftoverPrefix + random_hex(8);
      if (rename_path(path, bin)) path = bin;
    }
    is_clear = remove_tree(path) && is_clear;
  }
  return is_clear;
}

}  // namespace sandboxd
