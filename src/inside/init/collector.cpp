#include "inside/init/collector.h"

#include <sys/sendfile.h>

#include "base/sys/files.h"
#include "inside/init/glob.h"
#include "wire/frames.h"

namespace sandboxd {
namespace {

class Collector {
 public:
  Collector(int socket, const std::vector<std::string>& globs, std::uint64_t limit_bytes)
      : socket_(socket), globs_(globs), bytes_left_(limit_bytes) {}

  Result<> run(const std::string& folder) {
    TRY(walk(AT_FDCWD, folder, "", globs_.start()));
    return write_all(socket_, wire::frame(wire::Frame::collected));
  }

 private:
  // The limit on a path's length bounds the depth.
  Result<> walk(int parent, const std::string& name, const std::string& path,
                const GlobSet::Progress& progress) {
    const auto folder = open_at(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    const auto names = folder ? list_folder(folder->get()) : std::unexpected(folder.error());
    if (!names) return skip(path.empty() ? "." : path, "unreadable");
    for (const std::string& child : *names) {
      const GlobSet::Progress next = globs_.step(progress, child);
      if (!next.empty()) TRY(visit(folder->get(), child, path.empty() ? child : path + "/" + child, next));
    }
    return {};
  }

  Result<> visit(int folder, const std::string& name, const std::string& path,
                 const GlobSet::Progress& progress) {
    struct stat status {};
    if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return skip(path, "unreadable");
    if (!(S_ISDIR(status.st_mode) ? globs_.may_match_beneath(progress) : globs_.matches(progress))) return {};
    if (path.size() > wire::kMaxArtifactPath) {
      return skip(path.substr(0, wire::kMaxArtifactPath), "path_too_long");
    }
    if (S_ISDIR(status.st_mode)) return walk(folder, name, path, progress);
    if (S_ISLNK(status.st_mode)) return skip(path, "link");
    if (!S_ISREG(status.st_mode)) return skip(path, "not_a_regular_file");
    const auto size = static_cast<std::uint64_t>(status.st_size);
    if (size > bytes_left_) return skip(path, wire::kOverLimit);
    if (sent_ == wire::kMaxArtifacts) return skip(path, wire::kTooManyFiles);
    const auto file = open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    return file ? send(*file, path, size) : skip(path, "unreadable");
  }

  Result<> send(const Fd& file, const std::string& path, std::uint64_t size) {
    ++sent_;
    bytes_left_ -= size;
    TRY(write_all(socket_, wire::frame(wire::Frame::artifact, path)));
    for (std::uint64_t offset = 0; offset < size; offset += wire::kArtifactChunk) {
      TRY(send_chunk(file, static_cast<off_t>(offset), std::min(wire::kArtifactChunk, size - offset)));
    }
    return {};
  }

  Result<> send_chunk(const Fd& file, off_t offset, std::size_t left) const {
    TRY(write_all(socket_, wire::frame_header(wire::Frame::content, left)));
    while (left > 0) {
      const ssize_t sent = TRY(check(::sendfile(socket_, file.get(), &offset, left), "send a file"));
      if (sent == 0) return fail("a file became shorter");
      left -= static_cast<std::size_t>(sent);
    }
    return {};
  }

  // The supervisor lists the first few and counts the rest.
  Result<> skip(const std::string& path, std::string_view reason) const {
    return write_all(socket_, wire::frame(wire::Frame::skipped, std::string(reason) + '\0' + path));
  }

  int socket_;
  GlobSet globs_;
  std::uint64_t bytes_left_;
  std::size_t sent_ = 0;
};

}  // namespace

Result<> collect_outputs(int socket, const std::string& folder, const std::vector<std::string>& globs,
                         std::uint64_t limit_bytes) {
  return Collector(socket, globs, limit_bytes).run(folder);
}

}  // namespace sandboxd
