#include "inside/copier/extraction.h"

#include <array>
#include <ranges>

#include "inside/copier/tar.h"

namespace sandboxd::copier {
namespace {

bool is_folder(const std::string& path, int flags = 0) {
  struct stat status {};
  return ::fstatat(AT_FDCWD, path.c_str(), &status, flags) == 0 && S_ISDIR(status.st_mode);
}

std::string parent_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
}

Result<> give_to(const std::string& path, const Owner& owner) {
  static const bool kIsRoot = ::geteuid() == 0;
  if (kIsRoot) TRY(check(::lchown(path.c_str(), owner.user, owner.group), "change the owner of", path));
  return {};
}

struct Metadata {
  std::string path;
  Owner owner;
  std::optional<mode_t> mode;  // a link has none
  timespec time{};

  // A change of owner would clear the setuid bits, so it comes first.
  Result<> apply() const {
    TRY(give_to(path, owner));
    if (mode) TRY(check(::chmod(path.c_str(), *mode), "change the mode of", path));
    const std::array times{time, time};
    TRY(check(::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), "set the time of",
              path));
    return {};
  }
};

class Extractor {
 public:
  Extractor(TarReader& reader, const Placement& placement) : reader_(reader), placement_(placement) {}

  Result<> run() {
    archive_entry* entry = TRY(reader_.next());
    if (entry == nullptr) return {};
    const bool is_file_source = !std::string_view(archive_entry_pathname(entry)).contains('/') &&
                                archive_entry_filetype(entry) != AE_IFDIR;
    if (placement_.may_be_file && is_file_source && !is_folder(placement_.destination)) {
      TRY(place(entry, placement_.destination));
      if (TRY(reader_.next()) == nullptr) return {};
      return fail("there are several sources, so the destination must be a folder; end it with a slash");
    }
    TRY(make_owned_folder(placement_.destination, placement_.owner));
    while (entry != nullptr) {
      const std::string path = TRY(path_of(archive_entry_pathname(entry)));
      if (path != placement_.destination && !leaves_out(entry, path)) TRY(place(entry, path));
      entry = TRY(reader_.next());
    }
    // Only now, since filling a folder changes its time, and its mode may forbid that.
    for (const auto& [path, folder] : folders_ | std::views::reverse) TRY(folder.apply());
    return {};
  }

 private:
  Result<std::string> path_of(const std::string& name) const {
    std::string path = placement_.destination;
    for (const std::string& part : split(name, '/')) {
      if (part == "..") return fail("the archive's \"" + name + R"(" has ".." in its path)");
      if (part != ".") path.append(path.ends_with('/') ? "" : "/").append(part);
    }
    return path;
  }

  // The archive of a whole system has such things, and a cell cannot make them.
  [[nodiscard]] bool leaves_out(archive_entry* entry, const std::string& path) const {
    const mode_t type = archive_entry_filetype(entry);
    const bool is_in_mount = placement_.destination == "/" && is_cells_own(split(path, '/').front());
    if (!is_in_mount && type != AE_IFCHR && type != AE_IFBLK) return false;
    if (type != AE_IFDIR) std::ignore = write_all(STDERR_FILENO, "copy: left out " + path + '\n');
    return true;
  }

  Metadata metadata_of(archive_entry* entry, const std::string& path) const {
    const Owner own{static_cast<uid_t>(archive_entry_uid(entry)),
                    static_cast<gid_t>(archive_entry_gid(entry))};
    Metadata metadata{.path = path,
                      .owner = placement_.owner.value_or(own),
                      .time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)}};
    if (archive_entry_filetype(entry) != AE_IFLNK) {
      metadata.mode = placement_.mode.value_or(archive_entry_perm(entry));
    }
    return metadata;
  }

  Result<> place(archive_entry* entry, const std::string& path) {
    TRY(make_owned_folder(parent_of(path), placement_.owner));
    if (archive_entry_filetype(entry) == AE_IFDIR) {
      TRY(make_owned_folder(path, placement_.owner));
      if (is_folder(path, AT_SYMLINK_NOFOLLOW)) folders_[path] = metadata_of(entry, path);
      return {};
    }
    const char* first_name = archive_entry_hardlink(entry);
    const std::string first_path = first_name != nullptr ? TRY(path_of(first_name)) : "";
    if (first_path == path) return {};  // tar writes a file that it is given twice in this way
    if (::unlink(path.c_str()) != 0 && errno != ENOENT) return fail_errno("replace", path);
    if (first_name != nullptr) {
      TRY(check(::link(first_path.c_str(), path.c_str()), "make the hard link", path));
      return {};
    }
    TRY(create(entry, path));
    return metadata_of(entry, path).apply();
  }

  Result<> create(archive_entry* entry, const std::string& path) {
    const mode_t type = archive_entry_filetype(entry);
    if (type == AE_IFREG) {
      const Fd file = TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600));
      return reader_.read([&](std::string_view piece) { return during(path, write_all(file.get(), piece)); });
    }
    if (type == AE_IFIFO) {
      TRY(check(::mkfifo(path.c_str(), 0600), "make the FIFO", path));
    } else if (const char* target = archive_entry_symlink(entry)) {
      TRY(check(::symlink(target, path.c_str()), "make the link", path));
    } else {
      return fail(path + " is of a kind that a cell cannot make");
    }
    return {};
  }

  TarReader& reader_;
  const Placement& placement_;
  std::map<std::string, Metadata> folders_;
};

}  // namespace

bool is_cells_own(std::string_view name) {
  return name == "proc" || name == "sys" || name == "dev" || name == ".sandboxd" ||
         name == ".sandboxd-memory";
}

Result<> extract(int fd, const Placement& placement) {
  TarReader reader = TRY(TarReader::open(fd));
  return Extractor(reader, placement).run();
}

Result<> make_owned_folder(const std::string& path, const std::optional<Owner>& owner) {
  if (is_folder(path)) return {};
  if (const std::string parent = parent_of(path); parent != path) TRY(make_owned_folder(parent, owner));
  if (::mkdir(path.c_str(), 0755) == 0) return owner ? give_to(path, *owner) : Result<>();
  if (errno != EEXIST) return fail_errno("make folder", path);
  if (is_folder(path)) return {};  // as for a path that ends with a slash
  return fail(path + " exists, and is not a folder");
}

}  // namespace sandboxd::copier
