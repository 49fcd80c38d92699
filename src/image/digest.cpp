#include "image/digest.h"

#include <map>

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "image/layer_files.h"

namespace sandboxd {
namespace {

// Stored images and layers are named by these encodings, so they can never change.
class Measurer {
 public:
  void add(std::initializer_list<std::string_view> words) {
    for (const std::string_view word : words) hash_.add(std::string(word) + '\0');
  }

  void add_list(const std::vector<std::string>& words) {
    add({std::to_string(words.size())});
    for (const std::string& word : words) add({word});
  }

  void add_facts(std::string_view format, const Manifest& manifest) {
    add({format, manifest.python, manifest.interpreter, manifest.architecture,
         std::to_string(manifest.packages.size())});
    for (const Package& package : manifest.packages) add({package.kind, package.name, package.version});
  }

  Result<> add_tree(int parent, const std::string& name, const std::string& path, bool is_layer) {
    struct stat status {};
    TRY(check(::fstatat(parent, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat", path));
    if (is_layer && S_ISCHR(status.st_mode) && status.st_rdev == 0) {
      add({path, "whiteout"});
      return {};
    }
    std::string content;
    if (S_ISLNK(status.st_mode)) content = TRY(read_link(name, parent));
    if (S_ISREG(status.st_mode)) {
      content = TRY(sha256_of_file(TRY(open_at(parent, name, O_RDONLY | O_NOFOLLOW))));
      size_bytes_ += static_cast<std::uint64_t>(status.st_size);
    }
    add({path, std::to_string(status.st_mode), std::to_string(status.st_uid), std::to_string(status.st_gid),
         content});
    if (is_layer && S_ISREG(status.st_mode)) add({std::to_string(status.st_mtime), first_path(status, path)});
    if (!S_ISDIR(status.st_mode)) return {};
    const Fd folder = TRY(open_folder(name, parent));
    if (is_layer) add({is_opaque(folder.get()) ? "opaque" : ""});
    for (const std::string& child : TRY(list_folder(folder.get()))) {
      TRY(add_tree(folder.get(), child, path + "/" + child, is_layer));
    }
    return {};
  }

  std::string finish() { return hash_.finish(); }
  [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

 private:
  // Of those that are hard links to the same file.
  std::string first_path(const struct stat& status, const std::string& path) {
    return status.st_nlink == 1 ? path : first_paths_.try_emplace(status.st_ino, path).first->second;
  }

  Sha256 hash_;
  std::uint64_t size_bytes_ = 0;
  std::map<ino_t, std::string> first_paths_;
};

}  // namespace

Result<std::string> sha256_of_file(const Fd& file) {
  constexpr std::size_t kChunk = 128 * kKiB;
  Sha256 hash;
  for (std::uint64_t offset = 0;; offset += kChunk) {
    const std::string chunk = TRY(read_at(file.get(), offset, kChunk));
    hash.add(chunk);
    if (chunk.size() < kChunk) return hash.finish();
  }
}

Result<Measure> measure_image(const std::string& root, const Manifest& manifest) {
  Measurer measurer;
  measurer.add_facts("sandboxd image 1", manifest);
  TRY(measurer.add_tree(AT_FDCWD, root, ".", false));
  if (!manifest.path.empty()) measurer.add({"PATH", manifest.path});
  return Measure{"sha256:" + measurer.finish(), measurer.size_bytes()};
}

Result<std::string> layer_id(const std::string& folder) {
  Measurer measurer;
  measurer.add({"sandboxd layer 1"});
  TRY(measurer.add_tree(AT_FDCWD, folder, ".", true));
  return measurer.finish();
}

std::string layered_digest(const Manifest& manifest) {
  const ImageSettings& settings = manifest.settings;
  std::vector<std::string> variables;
  for (const auto& [name, value] : settings.variables) variables.push_back(name + "=" + value);
  Measurer measurer;
  measurer.add_facts("sandboxd image 2", manifest);
  measurer.add({manifest.path, manifest.distribution.id, manifest.distribution.version, manifest.reference,
                settings.user, settings.folder});
  for (const auto& list : {variables, settings.command, settings.entrypoint, settings.shell, manifest.layers,
                           manifest.read_only_layers}) {
    measurer.add_list(list);
  }
  return "sha256:" + measurer.finish();
}

}  // namespace sandboxd
