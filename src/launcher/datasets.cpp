#include "launcher/datasets.h"

#include <algorithm>

#include "base/sys/files.h"
#include "confine/mounts.h"

namespace sandboxd {
namespace {

// What a client names only picks among the entries that the folder lists, so it can never be "..". Links and
// mounts are not followed, as they would not be in the whole dataset.
Result<Fd> open_subfolder(const Fd& parent, const std::string& wanted, uid_t owner) {
  // Root walks here, but may pass only where the job could.
  struct stat status {};
  TRY(check(::fstat(parent.get(), &status), "stat"));
  if ((status.st_mode & (status.st_uid == owner ? S_IXUSR : S_IXOTH)) == 0) return fail("enter", EACCES);
  const std::vector<std::string> names = TRY(list_folder(parent.get()));
  const auto found = std::ranges::find(names, wanted);
  if (found == names.end()) return fail("look up", ENOENT);
  return open_beneath(parent, *found);
}

}  // namespace

Result<Fd> mount_dataset(const DatasetPart& part, uid_t reader, bool maps_group) {
  const std::string context = "dataset \"" + part.name + '"';
  auto source = open_at(AT_FDCWD, part.host_path, O_PATH);
  if (!source) return fail(context + ": " + source.error().message);
  struct stat whole {};
  TRY(check(::fstat(source->get(), &whole), "stat", part.host_path));
  if (!S_ISDIR(whole.st_mode) && !S_ISREG(whole.st_mode)) {
    return fail(context + " is neither a folder nor a regular file");
  }
  std::string within;
  for (const std::string& folder : part.folders) {
    within += (within.empty() ? "" : "/") + folder;
    if (source) source = open_subfolder(*source, folder, whole.st_uid);
  }
  if (!source) return std::unexpected(Error{context + " has no folder \"" + within + '"', ENOENT});
  return during(context,
                copy_mount_for(source->get(), whole.st_uid, maps_group ? whole.st_gid : kNoGroup, reader));
}

Result<Fd> mount_layer(const Revision& revision, const Fd& cache, const std::string& key) {
  TRY(revision.check_layer(key));
  const bool may_run = revision.limits.layers == wire::RevisionLimits::Layers::exec;
  const Fd root = TRY(open_beneath(cache, key + "/root"));
  return copy_mount(root.get(), kReadOnlyMount | (may_run ? 0 : MOUNT_ATTR_NOEXEC));
}

}  // namespace sandboxd
