#include "unpack/unpacker.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <set>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "wire/layer_marks.h"

namespace sandboxd {
namespace {

using Path = std::filesystem::path;

constexpr std::size_t kMaxPath = 1024, kMaxEntries = 1'000'000;
constexpr std::uint64_t kEntryBytes = 4 * kKiB;
constexpr std::string_view kWhiteout = ".wh.";
constexpr la_int64_t kMaxId = 65'535, kNobodysId = 65'534;

using Times = std::array<timespec, 2>;

bool is_in_range(la_int64_t id) { return id >= 0 && id <= kMaxId; }

Times times_of(archive_entry* entry) {
  return {{{.tv_nsec = UTIME_OMIT}, {::archive_entry_mtime(entry), ::archive_entry_mtime_nsec(entry)}}};
}

// Bytecode may be tied to its source's time.
Result<> set_details(archive_entry* entry, const Path& place) {
  const auto id = [](la_int64_t given) {
    return static_cast<uid_t>(is_in_range(given) ? given : kNobodysId);
  };
  TRY(check(::lchown(place.c_str(), id(::archive_entry_uid(entry)), id(::archive_entry_gid(entry))),
            "chown"));
  if (::archive_entry_filetype(entry) != AE_IFLNK) {
    TRY(check(::chmod(place.c_str(), ::archive_entry_perm(entry) & ALLPERMS), "chmod"));
  }
  TRY(check(::utimensat(AT_FDCWD, place.c_str(), times_of(entry).data(), AT_SYMLINK_NOFOLLOW),
            "set the time"));
  return {};
}

bool has_opaque_attribute(archive_entry* entry) {
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  ::archive_entry_xattr_reset(entry);
  while (::archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
    if (std::string_view(name) == kOpaqueAttribute) return true;
  }
  return false;
}

class Unpacker {
 public:
  Unpacker(std::uint64_t room, ArchiveKind kind) : room_(room), kind_(kind) {}

  Result<Unpacked> run(int input) {
    for (const auto support : {::archive_read_support_format_tar, ::archive_read_support_filter_gzip,
                               ::archive_read_support_filter_bzip2, ::archive_read_support_filter_xz,
                               ::archive_read_support_filter_zstd}) {
      support(archive_.get());
    }
    if (::archive_read_open_fd(archive_.get(), input, 64 * kKiB) != ARCHIVE_OK) return damaged();
    for (std::size_t count = 0; count < kMaxEntries; ++count) {
      archive_entry* entry = nullptr;
      const int status = ::archive_read_next_header(archive_.get(), &entry);
      if (status == ARCHIVE_EOF) return finish();
      if (status < ARCHIVE_WARN || status == ARCHIVE_RETRY || ::archive_entry_pathname(entry) == nullptr) {
        return damaged();
      }
      TRY(during(in_quotes(::archive_entry_pathname(entry)), take(entry)));
    }
    return fail("the archive has more than a million entries");
  }

 private:
  [[nodiscard]] std::unexpected<Error> damaged() const {
    const char* cause = ::archive_error_string(archive_.get());
    return fail(std::string("this is not a whole tar archive: ") +
                (cause != nullptr ? cause : "it cannot be read"));
  }

  Unpacked finish() {
    // What came into a folder has changed its time. One that has gone meanwhile needs none.
    for (const auto& [folder, times] : folder_times_) {
      if (is_folder(folder)) ::utimensat(AT_FDCWD, folder.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
    }
    return {room_, std::move(losses_)};
  }

  Result<> spend(std::uint64_t bytes) {
    if (bytes > room_) {
      return fail("the archive unpacks to more than --max-mib, or than the disk has room for");
    }
    room_ -= bytes;
    return {};
  }

  // Makes the folders on the way, and gives the path without links among them. Empty for the root.
  Result<Path> place_of(const char* name) {
    std::vector<std::string> parts = split(name, '/');
    std::erase(parts, ".");
    if (std::ranges::count(parts, "..") > 0) return fail("its path has \"..\"");
    Path place = "/";
    for (const std::string& part : parts) {
      if (place.native().size() + part.size() > kMaxPath) return fail("its path is too long");
      if (&part == &parts.back()) return place / part;
      place /= part;
      const bool is_new = ::mkdir(place.c_str(), 0755) == 0;
      std::error_code error;
      if (std::filesystem::is_symlink(place, error)) place = std::filesystem::canonical(place, error);
      if (error) return fail("follow a link", error.value());
      if (is_new) own_.erase(place);
      TRY(own_folder(place));
    }
    return Path();
  }

  // A folder of an earlier layer is copied into this one, with all above it. A link can skip many of those.
  Result<> own_folder(Path folder) {
    for (; folder.has_relative_path() && own_.insert(folder).second; folder = folder.parent_path()) {
      TRY(spend(kEntryBytes));
    }
    return {};
  }

  Result<> take(archive_entry* entry) {
    const Path place = TRY(place_of(::archive_entry_pathname(entry)));
    const std::string name = place.filename();
    if (place.empty()) return {};
    TRY(spend(kEntryBytes));
    if (kind_ == ArchiveKind::layer && name.starts_with(kWhiteout)) return take_whiteout(place);
    if (name == kOpaqueMark) return {};  // nothing is beneath, so it would hide nothing
    own_.insert(place);
    count_losses(entry, place);
    if (const char* original = ::archive_entry_hardlink(entry)) return link(TRY(place_of(original)), place);
    const mode_t type = ::archive_entry_filetype(entry);
    if (type == AE_IFDIR) return take_folder(entry, place);
    TRY(remove_tree(place));
    const char* target = ::archive_entry_symlink(entry);
    if (type == AE_IFREG) {
      TRY(write_content(entry, place));
    } else if (type == AE_IFLNK && target != nullptr) {
      TRY(check(::symlink(target, place.c_str()), "link"));
    } else {
      const bool is_whiteout =
          kind_ == ArchiveKind::exported && type == AE_IFCHR && ::archive_entry_rdev(entry) == 0;
      if (is_whiteout) TRY(check(::mknod(place.c_str(), S_IFCHR, 0), "make a whiteout"));
      return {};
    }
    return set_details(entry, place);
  }

  Result<> take_whiteout(const Path& place) {
    if (place.filename() == kOpaqueMark) return remove_earlier_within(place.parent_path());
    const std::string hidden = place.filename().string().substr(kWhiteout.size());
    if (hidden.empty() || hidden == "." || hidden == "..") return fail("it is a whiteout of no file");
    return remove_earlier(place.parent_path() / hidden);
  }

  Result<> take_folder(archive_entry* entry, const Path& place) {
    if (!is_folder(place)) {
      TRY(remove_tree(place));
      TRY(make_folders(place));
    }
    if (kind_ == ArchiveKind::exported && has_opaque_attribute(entry)) {
      TRY(write_file(place / kOpaqueMark, ""));
    }
    folder_times_[place] = times_of(entry);
    return set_details(entry, place);
  }

  void count_losses(archive_entry* entry, const Path& place) {
    const mode_t type = ::archive_entry_filetype(entry);
    const bool is_special = type == AE_IFCHR || type == AE_IFBLK || type == AE_IFIFO || type == AE_IFSOCK;
    const bool has_known_owner =
        is_in_range(::archive_entry_uid(entry)) && is_in_range(::archive_entry_gid(entry));
    for (const auto& [what, is_lost] : {std::pair{"devices and FIFOs", is_special},
                                        {"owners above 65535", !has_known_owner},
                                        {"extended attributes", ::archive_entry_xattr_count(entry) > 0}}) {
      if (is_lost) ++losses_.try_emplace(what, Loss{.example = place}).first->second.count;
    }
  }

  static bool is_folder(const Path& place) {
    struct stat status {};
    return ::lstat(place.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
  }

  // It takes as long as a copy to measure, and an original in an earlier layer is copied.
  Result<> link(const Path& original, const Path& place) {
    struct stat status {};
    if (original == place) return {};
    TRY(check(::lstat(original.c_str(), &status), "find its original"));
    TRY(spend(static_cast<std::uint64_t>(status.st_size)));
    TRY(remove_tree(place));
    TRY(check(::link(original.c_str(), place.c_str()), "link"));
    return {};
  }

  Result<> write_content(archive_entry* entry, const Path& place) {
    TRY(spend(static_cast<std::uint64_t>(::archive_entry_size(entry))));
    const Fd file = TRY(open_at(AT_FDCWD, place, O_WRONLY | O_CREAT | O_EXCL, 0600));
    std::array<char, 64 * kKiB> buffer;
    for (auto left = static_cast<std::size_t>(::archive_entry_size(entry)); left > 0;) {
      const la_ssize_t size =
          ::archive_read_data(archive_.get(), buffer.data(), std::min(left, buffer.size()));
      if (size < 0) return damaged();
      if (size == 0) break;  // a hole at its end
      TRY(write_all(file.get(), {buffer.data(), static_cast<std::size_t>(size)}));
      left -= static_cast<std::size_t>(size);
    }
    TRY(check(::ftruncate(file.get(), ::archive_entry_size(entry)), "truncate"));
    return {};
  }

  // A whiteout hides nothing of its own layer, in whichever order the two come.
  Result<> remove_earlier(const Path& place) {
    if (!own_.contains(place)) return remove_tree(place);
    return is_folder(place) ? remove_earlier_within(place) : Result<>{};
  }

  Result<> remove_earlier_within(const Path& folder) {
    for (const std::string& name : TRY(list_folder(folder))) TRY(remove_earlier(folder / name));
    return {};
  }

  std::unique_ptr<archive, int (*)(archive*)> archive_{::archive_read_new(), ::archive_read_free};
  std::uint64_t room_;
  ArchiveKind kind_;
  std::set<std::string> own_;  // what this layer has made
  std::map<std::string, Times> folder_times_;
  std::map<std::string, Loss> losses_;
};

}  // namespace

Result<Unpacked> unpack(int archive, std::uint64_t room, ArchiveKind kind) {
  return Unpacker(room, kind).run(archive);
}

}  // namespace sandboxd
