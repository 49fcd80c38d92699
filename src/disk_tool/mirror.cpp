#include "disk_tool/mirror.h"

#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

using Status = struct stat;

Result<Status> status_of(const Fd& folder, const std::string& name) {
  Status status{};
  TRY(check(::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat"));
  return status;
}

Result<Fd> open_entry(const Fd& folder, const std::string& name) {
  return open_at(folder.get(), name, O_RDONLY | O_NOFOLLOW);
}

// No job can set a file's time of change. An overlay puts its layer's number in an inode's upper bits.
auto identity_of(const Status& status) {
  return std::tuple(static_cast<std::uint32_t>(status.st_ino), status.st_ctim.tv_sec, status.st_ctim.tv_nsec,
                    status.st_size, status.st_mode);
}

Result<> remove_entry(const Fd& folder, const std::string& name) {
  if (::unlinkat(folder.get(), name.c_str(), 0) == 0) return {};
  if (errno != EISDIR) return fail_errno("remove");
  const Fd inner = TRY(open_entry(folder, name));
  for (const std::string& child : TRY(list_folder(inner.get()))) TRY(remove_entry(inner, child));
  TRY(check(::unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR), "remove"));
  return {};
}

// Without the labels of the host's security modules.
Result<std::map<std::string, std::string>> attributes_of(const Fd& file) {
  static std::array<char, XATTR_LIST_MAX> buffer;
  const auto filled = [](ssize_t size) { return std::string(buffer.data(), static_cast<std::size_t>(size)); };
  std::map<std::string, std::string> attributes;
  const std::string names =
      filled(TRY(check(::flistxattr(file.get(), buffer.data(), buffer.size()), "list")));
  for (const std::string& name : split(names, '\0')) {
    if (name.starts_with("security.") && name != "security.capability") continue;
    attributes[name] =
        filled(TRY(check(::fgetxattr(file.get(), name.c_str(), buffer.data(), buffer.size()), "getxattr")));
  }
  return attributes;
}

Result<> copy_attributes(const Fd& from, const Fd& to) {
  const auto wanted = TRY(attributes_of(from));
  for (const auto& [name, value] : TRY(attributes_of(to))) {
    if (!wanted.contains(name)) TRY(check(::fremovexattr(to.get(), name.c_str()), "removexattr"));
  }
  for (const auto& [name, value] : wanted) {
    TRY(check(::fsetxattr(to.get(), name.c_str(), value.data(), value.size(), 0), "setxattr"));
  }
  return {};
}

// The owner comes first, since changing it clears setuid bits and capabilities.
Result<> copy_details(const Fd& from, const Fd& to, const std::string& name, const Status& status) {
  TRY(check(::fchownat(to.get(), name.c_str(), status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW), "chown"));
  if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
    TRY(copy_attributes(TRY(open_entry(from, name)), TRY(open_entry(to, name))));
  }
  if (!S_ISLNK(status.st_mode)) {
    TRY(check(::fchmodat(to.get(), name.c_str(), status.st_mode & ALLPERMS, 0), "chmod"));
  }
  const std::array times{status.st_atim, status.st_mtim};
  TRY(check(::utimensat(to.get(), name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), "set times"));
  return {};
}

Result<> make_like(const Fd& from, const Fd& to, const std::string& name, const Status& status) {
  if (S_ISLNK(status.st_mode)) {
    TRY(check(::symlinkat(TRY(read_link(name, from.get())).c_str(), to.get(), name.c_str()), "link"));
  } else if (S_ISREG(status.st_mode)) {
    const Fd copy = TRY(open_at(to.get(), name, O_WRONLY | O_CREAT | O_EXCL, 0600));
    TRY(check(::ftruncate(copy.get(), status.st_size), "truncate"));
    TRY(copy_without_holes(TRY(open_entry(from, name)), copy));
  } else {
    TRY(check(::mknodat(to.get(), name.c_str(), status.st_mode, 0), "mknod"));
  }
  return copy_details(from, to, name, status);
}

class Mirror {
 public:
  explicit Mirror(const Fd& target) : target_(target) {}

  // `path` leads to it from the top.
  Result<> copy_folder(const Fd& from, const Fd& to, const std::string& path) {
    if (path.size() >= PATH_MAX) return fail("go deeper", ENAMETOOLONG);
    const std::vector<std::string> names = TRY(list_folder(from.get()));
    for (const std::string& name : TRY(list_folder(to.get()))) {
      if (!std::ranges::binary_search(names, name)) TRY(remove_entry(to, name));
    }
    for (const std::string& name : names) TRY(copy_entry(from, to, name, path + "/" + name));
    const Status status = TRY(status_of(from, "."));
    Status present = TRY(status_of(to, "."));
    present.st_ino = status.st_ino;  // an overlay may make up those of folders
    if (identity_of(status) == identity_of(present) && status.st_uid == present.st_uid) return {};
    return copy_details(from, to, ".", status);
  }

 private:
  struct FirstName {
    std::string path;
    bool was_there = false;
  };

  Result<> copy_entry(const Fd& from, const Fd& to, const std::string& name, const std::string& path) {
    const Status status = TRY(status_of(from, name));
    const Result<Status> present = status_of(to, name);
    if (S_ISDIR(status.st_mode)) {
      const bool is_folder = present && S_ISDIR(present->st_mode);
      if (present && !is_folder) TRY(remove_entry(to, name));
      if (!is_folder) TRY(check(::mkdirat(to.get(), name.c_str(), 0700), "mkdir"));
      return copy_folder(TRY(open_entry(from, name)), TRY(open_entry(to, name)), path);
    }
    const bool is_there = present && identity_of(*present) == identity_of(status);
    const auto identity = identity_of(status);
    const auto first = first_names_.find(identity);
    const bool is_further_name = first != first_names_.end();
    if (!is_further_name && status.st_nlink > 1) first_names_[identity] = {path, is_there};
    if (is_there && (!is_further_name || first->second.was_there)) return {};
    if (present) TRY(remove_entry(to, name));
    if (!is_further_name) return make_like(from, to, name, status);
    TRY(check(::linkat(target_.get(), first->second.path.c_str(), to.get(), name.c_str(), 0), "link"));
    return {};
  }

  const Fd& target_;
  std::map<decltype(identity_of({})), FirstName> first_names_;  // of files that have several
};

}  // namespace

Result<> mirror(const Fd& source, const Fd& target) {
  return Mirror(target).copy_folder(source, target, ".");
}

}  // namespace sandboxd
