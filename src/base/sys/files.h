#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/sys/fd.h"

namespace sandboxd {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;

// Every fd that these functions make is close-on-exec.
Result<Fd> open_at(int folder, const std::string& path, int flags, mode_t mode = 0);
Result<Fd> open_folder(const std::string& path, int parent = AT_FDCWD);
// A regular file, for reading. Links and ".." resolve as if `root` were the root.
Result<Fd> open_in_root(const Fd& root, const std::string& path);
// A folder, only to find it by. No link, mount or ".." leads out of `parent`.
Result<Fd> open_beneath(const Fd& parent, const std::string& path);
// The same for any file, name by name, since gVisor lacks openat2. Mounts are crossed. A link gives ELOOP,
// but the last name may be one if `flags` has O_PATH and O_NOFOLLOW.
Result<Fd> open_without_links(const Fd& parent, const std::string& path, int flags);
// With a shared lock, which says that it is in use until the fd is closed.
Result<Fd> hold_folder(const std::string& path);
Result<Fd> duplicate(int fd);
Result<Fd> memory_file(const char* name, std::string_view content);

struct Pipe {
  Fd read, write;
};
Result<Pipe> make_pipe();
// One that a process of another user may open again, as /dev/stdout for one.
Result<Pipe> make_shared_pipe();
Result<> set_nonblocking(int fd);
// For a long stream, whose two ends then wake each other less often. The kernel may decline.
void widen_pipe(int fd);

// Reads to the end. Fails with EFBIG once there is more than `limit`.
Result<std::string> read_all(int fd, std::size_t limit = SIZE_MAX);
Result<std::string> read_file(const std::string& path, int folder = AT_FDCWD, std::size_t limit = SIZE_MAX);
// Shorter than `size` only at the end of the file.
Result<std::string> read_at(int fd, std::uint64_t offset, std::size_t size);
Result<std::string> read_exactly(int fd, std::size_t size);
// What one read gives, which is nothing at the end.
Result<std::string> read_once(int fd, std::size_t limit);
// Whether a read would not wait.
bool is_readable(int fd);
bool has_hung_up(int fd);
// Appends what a non-blocking fd has now, up to `limit`. Returns false at the end of the stream.
bool read_available(int fd, std::string& into, std::size_t limit);

Result<> write_all(int fd, std::string_view bytes);
// To the same offsets. It does not set the size of `to`.
Result<> copy_without_holes(const Fd& from, const Fd& to);
// Creates or replaces a file.
Result<> write_file(const std::string& path, std::string_view bytes, mode_t mode = 0644,
                    int folder = AT_FDCWD);
// Writes to a file that the kernel provides, such as a cgroup's limit.
Result<> write_setting(const std::string& path, std::string_view value, int folder = AT_FDCWD);

// Sorted, without "." and "..".
Result<std::vector<std::string>> list_folder(int folder);
Result<std::vector<std::string>> list_folder(const std::string& path);
// As list_folder(), but without opening the folder again, which needs no permission.
Result<std::vector<std::string>> list_opened_folder(Fd folder);
Result<std::string> read_link(const std::string& path, int folder = AT_FDCWD);
// Makes the folder and its missing parents.
Result<> make_folders(const std::string& path, mode_t mode = 0755);
Result<> remove_tree(const std::string& path);
bool exists(const std::string& path, int folder = AT_FDCWD);

// Without empty parts.
std::vector<std::string> split(std::string_view text, char separator);
// The number at the start of `text`, after any blanks.
std::optional<std::uint64_t> leading_number(std::string_view text);
// What follows `key` and its blanks on the line that starts with it, in files such as /proc/PID/status.
std::optional<std::string_view> line_value(std::string_view text, std::string_view key);

}  // namespace sandboxd
