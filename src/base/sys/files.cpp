#include "base/sys/files.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <filesystem>
#include <memory>

namespace sandboxd {
namespace {

// One read, appended to `into`. Where the caller has reserved room, the bytes are not copied again.
ssize_t read_some(int fd, std::string& into, std::size_t limit) {
  std::array<char, 64 * kKiB> buffer;
  const std::size_t size = into.size();
  const std::size_t room = std::min(limit, into.capacity() - size);
  ssize_t got = 0;
  if (room >= std::min(limit, buffer.size())) {
    into.resize_and_overwrite(size + room, [&](char* bytes, std::size_t) {
      got = TEMP_FAILURE_RETRY(::read(fd, bytes + size, room));
      return size + static_cast<std::size_t>(std::max<ssize_t>(got, 0));
    });
    return got;
  }
  got = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), std::min(limit, buffer.size())));
  if (got > 0) into.append(buffer.data(), static_cast<std::size_t>(got));
  return got;
}

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

}  // namespace

Result<Fd> open_at(int folder, const std::string& path, int flags, mode_t mode) {
  return own(::openat(folder, path.c_str(), flags | O_CLOEXEC, mode), "open", path);
}

Result<Fd> open_folder(const std::string& path, int parent) {
  return open_at(parent, path, O_RDONLY | O_DIRECTORY);
}

Result<Fd> open_in_root(const Fd& root, const std::string& path) {
  const open_how how{.flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
  long opened = -1;
  // The kernel gives up on a ".." whenever anything on the host is mounted or renamed meanwhile.
  for (int tries = 10'000; tries > 0; --tries) {
    opened = ::syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how);
    if (opened >= 0 || errno != EAGAIN) break;
  }
  Fd file = TRY(own(opened, "open", path));
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "stat", path));
  if (!S_ISREG(status.st_mode)) return fail("open " + path, EISDIR);
  return file;
}

Result<Fd> open_beneath(const Fd& parent, const std::string& path) {
  const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  return own(::syscall(SYS_openat2, parent.get(), path.c_str(), &how, sizeof how), "open", path);
}

Result<Fd> open_without_links(const Fd& parent, const std::string& path, int flags) {
  const std::vector<std::string> names = split(path, '/');
  Fd reached;
  for (const std::string& name : names) {
    if (name == "..") return fail("open " + path, EXDEV);
    const int folder = reached ? reached.get() : parent.get();
    const int next =
        ::openat(folder, name.c_str(),
                 (&name == &names.back() ? flags : O_PATH | O_DIRECTORY) | O_NOFOLLOW | O_CLOEXEC);
    if (const int code = errno; next < 0) return fail("open " + path, read_link(name, folder) ? ELOOP : code);
    reached = Fd(next);
  }
  return reached ? std::move(reached) : open_at(parent.get(), ".", flags);
}

Result<Fd> hold_folder(const std::string& path) {
  Fd folder = TRY(open_folder(path));
  TRY(check(::flock(folder.get(), LOCK_SH | LOCK_NB), "lock", path));
  return folder;
}

Result<Fd> duplicate(int fd) { return own(::fcntl(fd, F_DUPFD_CLOEXEC, 3), "duplicate an fd"); }

Result<Fd> memory_file(const char* name, std::string_view content) {
  Fd file = TRY(own(::memfd_create(name, MFD_CLOEXEC), "memfd_create"));
  TRY(write_all(file.get(), content));
  TRY(check(::lseek(file.get(), 0, SEEK_SET), "rewind", name));
  return file;
}

Result<Pipe> make_pipe() {
  std::array<int, 2> ends{};
  TRY(check(::pipe2(ends.data(), O_CLOEXEC), "pipe"));
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<Pipe> make_shared_pipe() {
  Pipe pipe = TRY(make_pipe());
  // gVisor refuses, so there only its maker and root can.
  if (::fchmod(pipe.read.get(), 0666) != 0 && errno != EPERM) return fail_errno("chmod a pipe");
  return pipe;
}

Result<> set_nonblocking(int fd) {
  TRY(check(::fcntl(fd, F_SETFL, O_NONBLOCK), "set O_NONBLOCK"));
  return {};
}

void widen_pipe(int fd) { ::fcntl(fd, F_SETPIPE_SZ, static_cast<int>(kMiB)); }

Result<std::string> read_all(int fd, std::size_t limit) {
  std::string bytes;
  while (TRY(check(read_some(fd, bytes, SIZE_MAX), "read")) > 0) {
    if (bytes.size() > limit) return fail("read", EFBIG);
  }
  return bytes;
}

Result<std::string> read_file(const std::string& path, int folder, std::size_t limit) {
  const Fd file = TRY(open_at(folder, path, O_RDONLY));
  auto bytes = read_all(file.get(), limit);
  if (!bytes) return fail("read " + path, bytes.error().code);
  return bytes;
}

Result<std::string> read_at(int fd, std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  const ssize_t got = TRY(check(::pread(fd, bytes.data(), size, static_cast<off_t>(offset)), "read"));
  bytes.resize(static_cast<std::size_t>(got));
  return bytes;
}

Result<std::string> read_exactly(int fd, std::size_t size) {
  std::string bytes;
  bytes.reserve(size);
  while (bytes.size() < size) {
    if (TRY(check(read_some(fd, bytes, size - bytes.size()), "read")) == 0) return fail("read", EPIPE);
  }
  return bytes;
}

Result<std::string> read_once(int fd, std::size_t limit) {
  std::string bytes;
  bytes.reserve(limit);
  TRY(check(read_some(fd, bytes, limit), "read"));
  return bytes;
}

bool is_readable(int fd) {
  pollfd waiting{.fd = fd, .events = POLLIN};
  return ::poll(&waiting, 1, 0) == 1;
}

bool has_hung_up(int fd) {
  pollfd peer{.fd = fd};
  return ::poll(&peer, 1, 0) == 1 && (peer.revents & POLLHUP) != 0;
}

bool read_available(int fd, std::string& into, std::size_t limit) {
  while (limit > 0) {
    const ssize_t got = read_some(fd, into, limit);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    limit -= static_cast<std::size_t>(got);
  }
  return true;
}

Result<> write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TRY(check(TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size())), "write"));
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return {};
}

Result<> copy_without_holes(const Fd& from, const Fd& to) {
  for (off_t at = 0; (at = ::lseek(from.get(), at, SEEK_DATA)) >= 0;) {
    const off_t end = TRY(check(::lseek(from.get(), at, SEEK_HOLE), "seek"));
    TRY(check(::lseek(to.get(), at, SEEK_SET), "seek"));
    while (at < end) {
      const auto size = static_cast<std::size_t>(end - at);
      if (TRY(check(::sendfile(to.get(), from.get(), &at, size), "copy")) == 0) return fail("copy", EIO);
    }
  }
  return errno == ENXIO ? Result<>{} : fail_errno("seek");
}

Result<> write_file(const std::string& path, std::string_view bytes, mode_t mode, int folder) {
  const Fd file = TRY(open_at(folder, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, mode));
  return during(path, write_all(file.get(), bytes));
}

Result<> write_setting(const std::string& path, std::string_view value, int folder) {
  const Fd file = TRY(open_at(folder, path, O_WRONLY));
  return during(path, write_all(file.get(), value));
}

Result<std::vector<std::string>> list_folder(int folder) {
  return list_opened_folder(TRY(open_folder(".", folder)));
}

Result<std::vector<std::string>> list_opened_folder(Fd folder) {
  const auto close_stream = [](DIR* stream) { ::closedir(stream); };
  const std::unique_ptr<DIR, decltype(close_stream)> stream(::fdopendir(folder.get()));
  if (!stream) return fail_errno("list a folder");
  folder.release();
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

Result<std::vector<std::string>> list_folder(const std::string& path) {
  const Fd folder = TRY(open_folder(path));
  return list_folder(folder.get());
}

Result<std::string> read_link(const std::string& path, int folder) {
  std::array<char, PATH_MAX> target;
  const ssize_t size =
      TRY(check(::readlinkat(folder, path.c_str(), target.data(), target.size()), "read link", path));
  return std::string(target.data(), static_cast<std::size_t>(size));
}

Result<> make_folders(const std::string& path, mode_t mode) {
  if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return {};
  const std::size_t slash = path.rfind('/');
  if (errno != ENOENT || slash == std::string::npos || slash == 0) return fail_errno("make folder", path);
  TRY(make_folders(path.substr(0, slash)));
  if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return {};
  return fail_errno("make folder", path);
}

Result<> remove_tree(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  if (error) return fail("remove " + path, error.value());
  return {};
}

bool exists(const std::string& path, int folder) {
  struct stat status {};
  return ::fstatat(folder, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
  text = without_leading_blanks(text);
  std::uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::optional<std::string_view> line_value(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (line.starts_with(key)) {
      const std::string_view rest = line.substr(key.size());
      if (rest.empty() || rest[0] == ' ' || rest[0] == '\t') return without_leading_blanks(rest);
    }
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return std::nullopt;
}

}  // namespace sandboxd
