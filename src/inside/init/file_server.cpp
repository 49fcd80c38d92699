#include "inside/init/file_server.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <filesystem>
#include <map>

#include "base/draft/draft_file.h"
#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "confine/users.h"
#include "wire/frames.h"
#include "wire/session.h"

namespace sandboxd {
namespace {

using Path = std::filesystem::path;
using wire::FileOrder;
using Drafts = std::map<std::pair<std::uint64_t, std::string>, DraftFile>;  // by number and path

constexpr std::uint64_t kWriteChunk = 256 * kKiB;

// A writable cell has no such fence: its links lead all over, as on any system.
bool fences_workspace = true;

bool is_in_workspace(const Path& path) {
  return fences_workspace && (path.native() + "/").starts_with("/workspace/");
}

// A caller who names a file in the workspace gets a file in the workspace, whatever links the job has made.
Result<Path> without_links(const Path& given) {
  std::error_code error;
  const Path path = std::filesystem::weakly_canonical(given, error);
  if (error) return fail("resolve", error.value());
  if (is_in_workspace(given.lexically_normal()) && !is_in_workspace(path)) return fail("resolve", EXDEV);
  return path.has_filename() ? path : path.parent_path();
}

// A link that dangles, or that the job has made since the path was resolved, gives ELOOP.
Result<Fd> open_exactly(const Path& path, int flags) {
  Fd file = TRY(open_without_links(TRY(open_at(AT_FDCWD, "/", O_PATH)), path, flags));
  // There, the file server would see its own process and init, which the job cannot.
  struct statfs filesystem {};
  TRY(check(::fstatfs(file.get(), &filesystem), "statfs"));
  if (filesystem.f_type == PROC_SUPER_MAGIC) return fail("open", EACCES);
  return file;
}

Result<struct stat> status_of_regular(const Fd& file) {
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "stat"));
  if (!S_ISREG(status.st_mode)) return fail("open", S_ISDIR(status.st_mode) ? EISDIR : ENXIO);
  return status;
}

Result<Fd> make_path(const Path& folder) {
  auto found = open_exactly(folder, O_PATH | O_DIRECTORY);
  if (found || found.error().code != ENOENT) return found;
  if (::mkdirat(TRY(make_path(folder.parent_path())).get(), folder.filename().c_str(), 0755) != 0 &&
      errno != EEXIST) {
    return fail_errno("make folder");
  }
  return open_exactly(folder, O_PATH | O_DIRECTORY);
}

Result<std::string> read_piece(const Path& path, const FileOrder& order) {
  const Fd file = TRY(open_exactly(TRY(without_links(path)), O_RDONLY | O_NONBLOCK | O_NOCTTY));
  auto size = static_cast<std::uint64_t>(TRY(status_of_regular(file)).st_size);
  const std::uint64_t wanted = std::min(order.size, size - std::min(size, order.offset));
  std::string piece = TRY(read_at(file.get(), order.offset, wanted));
  if (piece.size() < wanted) size = order.offset + piece.size();  // the job has just shortened it
  return piece.insert(0, std::to_string(size) + '\0');
}

Result<std::string> list_entries(const Path& path) {
  const Fd folder = TRY(open_exactly(TRY(without_links(path)), O_RDONLY | O_DIRECTORY));
  std::string entries;
  for (const std::string& name : TRY(list_folder(folder.get()))) {
    struct stat status {};
    if (::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      if (errno == ENOENT) continue;
      return fail_errno("stat");
    }
    const std::string target = S_ISLNK(status.st_mode) ? read_link(name, folder.get()).value_or("") : "";
    entries +=
        wire::frame(wire::Frame::entry, std::to_string(status.st_mode) + '\0' +
                                            std::to_string(status.st_size) + '\0' + name + '\0' + target);
    if (entries.size() > wire::kMaxListingBytes) return fail("list", E2BIG);
  }
  return entries;
}

Result<std::string> make_link(const Path& path, const std::string& target) {
  const Fd folder = TRY(make_path(TRY(without_links(path.parent_path()))));
  TRY(publish_link(folder, path.filename(), target));
  return std::to_string(target.size());
}

// Where a write goes.
struct Destination {
  Fd folder;
  std::string name;
  Fd file;  // if there is one, which the job could write
};

Result<Destination> destination_of(const Path& given) {
  const Path path = TRY(without_links(given));
  if (!given.has_filename()) return fail("open", EISDIR);
  Destination destination{TRY(make_path(path.parent_path())), path.filename()};
  Result<Fd> file = open_exactly(path, O_WRONLY | O_NONBLOCK | O_NOCTTY);
  if (!file && file.error().code == ENOENT) return destination;
  if (!file) return std::unexpected(file.error());
  destination.file = std::move(*file);
  TRY(status_of_regular(destination.file));
  return destination;
}

// Takes the content off the socket, and counts `order.size` down as it does. Gives the file's size.
Result<std::string> fill(const Fd& file, int socket, FileOrder& order) {
  const mode_t mode = TRY(status_of_regular(file)).st_mode & 0666U;
  if (order.run_bits != FileOrder::RunBits::keep) {
    TRY(check(::fchmod(file.get(), order.run_bits == FileOrder::RunBits::set ? mode | 0111U : mode),
              "chmod"));
  }
  const auto size = static_cast<off_t>(order.size);
  TRY(check(::lseek(file.get(), static_cast<off_t>(order.offset), SEEK_SET), "seek"));
  while (order.size > 0) {
    const std::string chunk = TRY(read_exactly(socket, std::min(order.size, kWriteChunk)));
    order.size -= chunk.size();
    TRY(write_all(file.get(), chunk));
  }
  if (order.offset == 0) TRY(check(::ftruncate(file.get(), size), "truncate"));
  return std::to_string(TRY(status_of_regular(file)).st_size);
}

Result<DraftFile> start_draft(const Destination& destination) {
  DraftFile draft = TRY(DraftFile::create(destination.folder, destination.name, 0644));
  if (destination.file) {
    const struct stat replaced = TRY(status_of_regular(destination.file));
    std::ignore = ::fchown(draft.file().get(), replaced.st_uid, replaced.st_gid);  // only root can
    TRY(check(::fchmod(draft.file().get(), replaced.st_mode & 0777U), "chmod"));
  }
  return draft;
}

// gVisor can do so only by making the file as long as the write will.
Result<> reserve(const Fd& file, const FileOrder& order) {
  const auto allocate = [&](int mode) {
    return ::fallocate(file.get(), mode, static_cast<off_t>(order.offset), static_cast<off_t>(order.size)) ==
           0;
  };
  if (allocate(FALLOC_FL_KEEP_SIZE) || (errno == EOPNOTSUPP && allocate(0))) return {};
  return fail_errno("reserve room");
}

// A file that is there stays the same file, for its hard links and for those who have it open. The room is
// taken first, so that it is unchanged if there is none.
Result<std::string> write_piece(int socket, const Path& path, FileOrder& order) {
  const Destination destination = TRY(destination_of(path));
  if (!destination.file) {
    DraftFile draft = TRY(start_draft(destination));
    std::string size = TRY(fill(draft.file(), socket, order));
    TRY(draft.publish());
    return size;
  }
  if (order.size > 0) TRY(reserve(destination.file, order));
  return fill(destination.file, socket, order);
}

Result<DraftFile> take_draft(Drafts& drafts, const Path& path, const FileOrder& order) {
  auto entry = drafts.extract({order.draft, path});
  if (order.offset == 0) return start_draft(TRY(destination_of(path)));
  // A piece that was refused, or lost with an earlier file server, must not leave a hole.
  if (!entry || std::cmp_not_equal(TRY(status_of_regular(entry.mapped().file())).st_size, order.offset)) {
    return fail("find the draft", ESTALE);
  }
  return std::move(entry.mapped());
}

// Any failure ends the draft.
Result<std::string> write_to_draft(Drafts& drafts, int socket, const Path& path, FileOrder& order) {
  DraftFile draft = TRY(take_draft(drafts, path, order));
  std::string size = TRY(fill(draft.file(), socket, order));
  if (order.is_last) {
    TRY(draft.publish());
  } else {
    drafts.try_emplace({order.draft, path}, std::move(draft));
  }
  return size;
}

// Root reads the list of users, which the last order's user may not be able to.
Result<> act_as(const std::string& user) {
  TRY(CellUser{}.open_files_as());
  return TRY(CellUser::find(user)).open_files_as();
}

Result<std::string> carry_out(Drafts& drafts, int socket, std::string_view path_and_user, FileOrder& order) {
  const Path path = Path("/workspace") / wire::take_field(path_and_user);
  if (!path_and_user.empty()) {
    if (auto acting = act_as(std::string(path_and_user)); !acting) {
      if (order.kind == FileOrder::Kind::make_link) TRY(read_exactly(socket, order.size));
      return std::unexpected(acting.error());
    }
  }
  switch (order.kind) {
    case FileOrder::Kind::read: return read_piece(path, order);
    case FileOrder::Kind::list: return list_entries(path);
    case FileOrder::Kind::write:
      return order.draft != 0 ? write_to_draft(drafts, socket, path, order)
                              : write_piece(socket, path, order);
    case FileOrder::Kind::discard: drafts.erase({order.draft, path}); return "0";
    case FileOrder::Kind::make_folder: TRY(make_path(TRY(without_links(path)))); return "0";
    case FileOrder::Kind::make_link: return make_link(path, TRY(read_exactly(socket, order.size)));
  }
  return fail("an order", EINVAL);
}

}  // namespace

Result<> serve_files(int socket, wire::Users users) {
  fences_workspace = users == wire::Users::of_read_only;
  Drafts drafts;
  while (true) {
    Packet header{TRY(read_exactly(socket, sizeof(FileOrder)))};
    auto order = TRY(header.take_header<FileOrder>());
    const std::string path_and_user = TRY(read_exactly(socket, order.path_size));
    const Result<std::string> done = carry_out(drafts, socket, path_and_user, order);
    while (order.kind == FileOrder::Kind::write && order.size > 0) {
      order.size -= TRY(read_exactly(socket, std::min(order.size, kWriteChunk))).size();
    }
    TRY(write_all(socket, done ? wire::frame_header(wire::Frame::file_done, done->size())
                               : wire::frame(wire::Frame::file_failed, std::to_string(done.error().code))));
    if (done) TRY(write_all(socket, *done));
  }
}

}  // namespace sandboxd
