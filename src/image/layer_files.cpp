#include "image/layer_files.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <functional>
#include <set>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "image/layer_user.h"
#include "wire/layer_marks.h"

namespace sandboxd {
namespace {

using Visit = std::function<Result<>(const std::string& path, const struct stat& status)>;

// A folder comes before what it holds. Follows no link.
Result<> walk_layer(const std::string& path, const Visit& visit) {
  struct stat status {};
  TRY(check(::lstat(path.c_str(), &status), "stat", path));
  TRY(visit(path, status));
  if (!S_ISDIR(status.st_mode)) return {};
  for (const std::string& name : TRY(list_folder(path))) TRY(walk_layer(path + "/" + name, visit));
  return {};
}

// Outside an overlay, the unpacker's files have its ids on the host.
Result<> settle_owner(const std::string& path, const struct stat& status) {
  if (status.st_uid < kLayerIds && status.st_gid < kLayerIds) return {};
  static_assert(kFirstLayerId % kLayerIds == 0);
  TRY(check(::lchown(path.c_str(), status.st_uid % kLayerIds, status.st_gid % kLayerIds), "chown", path));
  if (S_ISREG(status.st_mode) && (status.st_mode & (S_ISUID | S_ISGID)) != 0) {
    TRY(check(::chmod(path.c_str(), status.st_mode & ALLPERMS), "chmod", path));  // chown has cleared them
  }
  return {};
}

Result<> remove_attributes(const std::string& path) {
  const ssize_t size = ::llistxattr(path.c_str(), nullptr, 0);
  if (size == 0 || (size < 0 && errno == ENOTSUP)) return {};
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(static_cast<std::size_t>(
      TRY(check(::llistxattr(path.c_str(), names.data(), names.size()), "list the attributes of", path))));
  for (const std::string& name : split(names, '\0')) {
    const bool is_hosts_label = name.starts_with("security.") && name != "security.capability";
    if (name == kOpaqueAttribute || is_hosts_label) continue;
    TRY(check(::lremovexattr(path.c_str(), name.c_str()), "remove an attribute of", path));
  }
  return {};
}

Result<> turn_mark_into_attribute(const std::string& folder) {
  const std::string mark = folder + "/" + kOpaqueMark;
  struct stat status {};
  if (::lstat(mark.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  TRY(check(::unlink(mark.c_str()), "remove", mark));
  TRY(check(::lsetxattr(folder.c_str(), kOpaqueAttribute, "y", 1, 0), "mark as opaque", folder));
  return {};
}

Result<> seal_entry(const std::string& path, const struct stat& status) {
  const bool is_whiteout = S_ISCHR(status.st_mode) && status.st_rdev == 0;
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode) && !is_whiteout) {
    return fail("the unpacker has left the special file " + in_quotes(path));
  }
  TRY(settle_owner(path, status));
  TRY(remove_attributes(path));
  return S_ISDIR(status.st_mode) ? turn_mark_into_attribute(path) : Result<>{};
}

}  // namespace

Result<> seal_layer(const std::string& folder) {
  TRY(check(::chown(folder.c_str(), 0, 0), "chown", folder));
  TRY(check(::chmod(folder.c_str(), 0755), "chmod", folder));
  return walk_layer(folder, seal_entry);
}

bool is_opaque(int folder) { return ::fgetxattr(folder, kOpaqueAttribute, nullptr, 0) > 0; }

Result<std::uint64_t> layer_bytes(const std::string& folder) {
  std::uint64_t bytes = 0;
  std::set<ino_t> linked;
  TRY(walk_layer(folder, [&](const std::string&, const struct stat& status) {
    if (S_ISREG(status.st_mode) && (status.st_nlink == 1 || linked.insert(status.st_ino).second)) {
      bytes += static_cast<std::uint64_t>(status.st_size);
    }
    return Result<>{};
  }));
  return bytes;
}

}  // namespace sandboxd
