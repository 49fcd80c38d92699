#include "cli/save_artifacts.h"

#include <span>

#include "sys/files.h"

namespace sandboxd::cli {
namespace {

constexpr std::uint64_t kDownloadBytes = kMiB;

Result<Fd> create_beneath(const Fd& folder, const std::string& path) {
  std::vector<std::string> names = split(path, '/');
  if (names.empty() || std::ranges::count(names, "..") > 0) return fail("its path leaves the folder");
  Fd parent = TRY(duplicate(folder.get()));
  for (const std::string& name : std::span(names).first(names.size() - 1)) {
    if (::mkdirat(parent.get(), name.c_str(), 0777) != 0 && errno != EEXIST) {
      return fail_errno("make folder", name);
    }
    parent = TRY(open_at(parent.get(), name, O_PATH | O_DIRECTORY | O_NOFOLLOW));
  }
  // A new file, so that it takes neither the run bits nor the other names of an old one.
  ::unlinkat(parent.get(), names.back().c_str(), 0);
  return open_at(parent.get(), names.back(), O_WRONLY | O_CREAT | O_EXCL, 0666);
}

Result<> save(Client& client, const std::string& id, const Json& artifact, const Fd& folder) {
  const Fd file = TRY(create_beneath(folder, artifact["path"]));
  if (artifact.contains("content")) {
    return write_all(file.get(), from_content(artifact["content"]).value_or(""));
  }
  const std::uint64_t size = artifact["size"];
  for (std::uint64_t offset = 0; offset < size; offset += kDownloadBytes) {
    const Json piece = client.call("artifact.read", {{"id", id},
                                                     {"path", artifact["path"]},
                                                     {"offset", offset},
                                                     {"length", kDownloadBytes},
                                                     {"raw", true}});
    if (piece["size"] != size) return fail("the stored copy is damaged");
    TRY(write_all(file.get(), piece["content"].get_ref<const std::string&>()));
  }
  return {};
}

}  // namespace

Result<> save_artifact(Client& client, const std::string& id, const Json& artifact, const Fd& folder) {
  return during("save " + artifact["path"].get<std::string>(), save(client, id, artifact, folder));
}

}  // namespace sandboxd::cli
