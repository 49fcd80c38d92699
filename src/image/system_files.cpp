#include "image/system_files.h"

#include <filesystem>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

Result<> link_if_absent(const std::string& path, const std::string& target) {
  if (::symlink(target.c_str(), path.c_str()) != 0 && errno != EEXIST) return fail_errno("link", path);
  return {};
}

// Not through a link that a package left, which would lead to the host's files.
Result<> replace_file(const std::string& path, std::string_view content) {
  TRY(remove_tree(path));
  return write_file(path, content);
}

Result<> bundle_certificates(const std::string& root) {
  const std::string folder = root + "/usr/share/ca-certificates/mozilla/";
  std::string bundle;
  for (const std::string& name : TRY(list_folder(folder))) bundle += TRY(read_file(folder + name)) + "\n";
  TRY(make_folders(root + "/etc/ssl/certs"));
  return replace_file(root + "/etc/ssl/certs/ca-certificates.crt", bundle);
}

mode_t settled_mode(mode_t mode, Privacy privacy) {
  const bool is_folder = S_ISDIR(mode);
  const bool runs = is_folder || (mode & 0111U) != 0;
  const mode_t to_read = is_folder ? S_IROTH | S_IXOTH : S_IROTH;
  if (privacy == Privacy::lifted || (mode & to_read) == to_read) return runs ? 0755 : 0644;
  if ((mode & S_IXOTH) != 0) return 0711;
  return runs ? 0700 : 0600;
}

// Only where they are missing, since a change copies the file into a new layer.
Result<> add_permissions(const std::string& path, mode_t mode, mode_t wanted) {
  if ((mode & wanted) != wanted) TRY(check(::chmod(path.c_str(), (mode & ALLPERMS) | wanted), "chmod", path));
  return {};
}

Result<> open_tree_to_all(const std::string& path) {
  struct stat status {};
  TRY(check(::lstat(path.c_str(), &status), "stat", path));
  if (S_ISLNK(status.st_mode)) return {};
  TRY(add_permissions(path, status.st_mode, settled_mode(status.st_mode, Privacy::lifted) & S_IRWXO));
  if (!S_ISDIR(status.st_mode)) return {};
  for (const std::string& name : TRY(list_folder(path))) TRY(open_tree_to_all(path + "/" + name));
  return {};
}

Result<> find_private(const std::string& root, const std::string& path, std::vector<std::string>& found) {
  struct stat status {};
  TRY(check(::lstat((root + path).c_str(), &status), "stat", path));
  if (S_ISLNK(status.st_mode)) return {};
  if ((settled_mode(status.st_mode, Privacy::kept) & S_IROTH) == 0) {
    found.push_back(path);
  } else if (S_ISDIR(status.st_mode)) {
    for (const std::string& name : TRY(list_folder(root + path))) {
      TRY(find_private(root, path + "/" + name, found));
    }
  }
  return {};
}

}  // namespace

Result<> make_skeleton(const std::string& root) {
  for (const std::string name : {"bin", "sbin", "lib", "lib64"}) {
    TRY(make_folders(root + "/usr/" + name));
    TRY(link_if_absent(root + "/" + name, "usr/" + name));
  }
  for (const char* path : {"/opt", "/usr/local/bin"}) TRY(make_folders(root + path));
  return {};
}

Result<> write_identity_files(const std::string& root) {
  TRY(make_folders(root + "/etc"));
  // Each cell would get a copy of it.
  if (exists(root + "/home/sandbox")) TRY(remove_tree(root + "/home/sandbox"));
  for (const auto& [name, content] : kIdentityFiles) {
    const std::string path = root + "/etc/" + name;
    TRY(replace_file(path, content));
    // Without a time, so that images share the layer that holds them.
    const std::array<timespec, 2> never{};
    TRY(check(::utimensat(AT_FDCWD, path.c_str(), never.data(), 0), "set the time of", path));
  }
  return {};
}

Result<> write_system_files(const std::string& root, const std::string& interpreter) {
  TRY(write_identity_files(root));
  TRY(make_folders(root + "/home/sandbox"));
  for (const auto& [path, target] : {std::pair{"/usr/bin/python", "python3"},
                                     {"/usr/bin/python3", interpreter.c_str()},
                                     {"/usr/bin/sh", "dash"},
                                     {"/usr/bin/awk", "mawk"},
                                     {"/usr/bin/which", "which.debianutils"},
                                     {"/etc/localtime", "/usr/share/zoneinfo/Etc/UTC"},
                                     {"/etc/mtab", "/proc/self/mounts"}}) {
    TRY(link_if_absent(root + path, target));
  }
  // pandas imports pyarrow, whose jemalloc would start a thread that no template can fork. jemalloc takes its
  // options from the target of this link.
  TRY(link_if_absent(root + "/etc/je_arrow_malloc.conf", "background_thread:false"));
  return bundle_certificates(root);
}

Result<> settle_permissions(const std::string& path, uid_t owner, Privacy privacy) {
  struct stat status {};
  TRY(check(::lstat(path.c_str(), &status), "stat", path));
  const bool is_folder = S_ISDIR(status.st_mode);
  if (!is_folder && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) return remove_tree(path);
  TRY(check(::lchown(path.c_str(), owner, owner), "chown", path));
  if (S_ISLNK(status.st_mode)) return {};
  TRY(check(::chmod(path.c_str(), settled_mode(status.st_mode, privacy)), "chmod", path));
  if (!is_folder) return {};
  for (const std::string& name : TRY(list_folder(path))) {
    TRY(settle_permissions(path + "/" + name, owner, privacy));
  }
  return {};
}

Result<> open_to_all(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  for (fs::path above = target; !error && above.has_relative_path();) {
    above = above.parent_path();
    fs::permissions(above, fs::perms::others_exec, fs::perm_options::add, error);
  }
  if (error) return fail("open " + path, error.value());
  return open_tree_to_all(target);
}

Result<std::vector<std::string>> private_paths(const std::string& root) {
  std::vector<std::string> found;
  TRY(find_private(root, "", found));
  return found;
}

}  // namespace sandboxd
