#include "inside/keeper/delivery.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

using wire::Frame;

Result<> copy_content(const Fd& file, std::string_view size_in_digits) {
  for (std::uint64_t left = leading_number(size_in_digits).value_or(0); left > 0;) {
    const std::string chunk = TRY(read_exactly(wire::kRunnerFd, std::min(left, 256 * kKiB)));
    TRY(write_all(file.get(), chunk));
    left -= chunk.size();
  }
  return {};
}

Result<> take_input(std::string_view size_in_digits) {
  const Fd file = TRY(memory_file("stdin", ""));
  TRY(copy_content(file, size_in_digits));
  TRY(check(::lseek(file.get(), 0, SEEK_SET), "rewind stdin"));
  TRY(check(::dup2(file.get(), STDIN_FILENO), "dup2"));
  return {};
}

Result<> limit_stack(std::string_view mib) {
  rlimit limit{};
  TRY(check(::getrlimit(RLIMIT_STACK, &limit), "getrlimit"));
  limit.rlim_cur = leading_number(mib).value_or(0) * kMiB;
  TRY(check(::setrlimit(RLIMIT_STACK, &limit), "limit the stack"));
  return {};
}

Result<> trust(const std::string& certificates) {
  std::string bundle;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    const auto file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (file) bundle += read_at(file->get(), 0, 2 * kMiB).value_or("") + "\n";
  }
  return write_file(wire::kAuthoritiesInWritableCell, bundle + certificates);
}

// The image or the job is the cause of a failure here, not the sandbox.
template <class T>
Result<T> blaming(const char* field, const std::string& path, Result<T> done) {
  if (done) return done;
  const std::string payload = std::to_string(done.error().code) + '\0' + field + '\0' + path;
  std::ignore = write_all(wire::kRunnerFd, wire::frame(Frame::cannot_start, payload));
  ::_exit(1);
}

}  // namespace

Result<Frame> Delivery::receive() {
  while (true) {
    const auto header =
        wire::FrameHeader::from(TRY(read_exactly(wire::kRunnerFd, sizeof(wire::FrameHeader))));
    const std::string payload = TRY(read_exactly(wire::kRunnerFd, header.size));
    if (TRY(take(header.kind, payload))) continue;
    exception_limit = payload;
    return header.kind;
  }
}

// Gives false for the frame that ends the delivery.
Result<bool> Delivery::take(Frame kind, const std::string& payload) {
  std::string_view rest = payload;
  const std::string first(wire::take_field(rest));
  switch (kind) {
    case Frame::variable: {
      const std::size_t sign = payload.find('=');
      TRY(check(::setenv(payload.substr(0, sign).c_str(), payload.substr(sign + 1).c_str(), 1), "setenv"));
      return true;
    }
    case Frame::argument: arguments.push_back(payload); return true;
    case Frame::user: user_ = payload; return true;
    case Frame::working_folder: folder_ = payload; return true;
    case Frame::prepare_folder: TRY(prepare_folder()); return true;
    case Frame::folder:
    case Frame::file:
    case Frame::program:
    case Frame::link: TRY(blaming("/files", first, place(kind, first, std::string(rest)))); return true;
    case Frame::input: TRY(take_input(payload)); return true;
    case Frame::stack: TRY(limit_stack(payload)); return true;
    case Frame::authorities: TRY(trust(payload)); return true;
    case Frame::compile_ahead: return true;  // each case starts an interpreter
    default: return false;
  }
}

Result<> Delivery::prepare_folder() {
  if (!user_.empty()) owner_ = TRY(blaming("/user", user_, CellUser::find(user_)));
  TRY(blaming("/cwd", folder_, make_folder(folder_)));
  TRY(blaming("/cwd", folder_, check(::chdir(folder_.c_str()), "enter")));
  return {};
}

Result<> Delivery::give_away(const std::string& path) const {
  if (owner_) TRY(check(::lchown(path.c_str(), owner_->uid, owner_->gid), "chown"));
  return {};
}

// One that is there stays as it is.
Result<> Delivery::make_folder(const std::string& path) const {
  if (open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY)) return {};
  TRY(make_folders(path));
  return give_away(path);
}

// `detail` is a link's target, or the size of a file's content.
Result<> Delivery::place(Frame kind, const std::string& path, const std::string& detail) const {
  if (kind == Frame::folder) return make_folder(path);
  if (path.starts_with('/')) TRY(make_folder(std::filesystem::path(path).parent_path()));
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) return fail_errno("replace");
  if (kind == Frame::link) {
    TRY(check(::symlink(detail.c_str(), path.c_str()), "link"));
  } else {
    const mode_t mode = kind == Frame::program ? 0755 : 0644;
    TRY(copy_content(TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, mode)), detail));
  }
  return give_away(path);
}

Result<> Delivery::enter() const {
  if (!user_.empty()) TRY(TRY(CellUser::find(user_)).become());
  TRY(check(::chdir(folder_.c_str()), "enter", folder_));
  return {};
}

}  // namespace sandboxd
