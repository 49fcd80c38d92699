#include "supervisor/processes/file_server_link.h"

#include <sys/vfs.h>

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "wire/init.h"

namespace sandboxd {

void FileServerLink::transfer(const FileCall& call, Done done) {
  call_ = &call;
  done_ = std::move(done);
  is_sent_ = has_retried_ = false;
  memory_kills_before_ = cell_.memory_kills();
  advance();
}

void FileServerLink::advance() {
  if (call_ == nullptr || is_sent_ || must_wait_()) return;
  if (would_fill_memory()) return finish(fail("write", ENOMEM));
  if (const auto sent = send(); !sent) finish(fail(sent.error().message));
}

Result<> FileServerLink::send() {
  if (is_server_gone_) {
    SocketPair sockets = TRY(make_socket_pair(SOCK_STREAM));
    TRY(wire::give_init_socket(cell_.init_socket(), wire::Frame::start_file_server,
                               std::move(sockets.theirs)));
    stream_ = std::make_unique<FrameStream>(Watch(loop_, std::move(sockets.ours)));
    is_server_gone_ = false;
  }
  is_sent_ = true;
  wire::FileOrder order = call_->order;
  std::string path = call_->path;
  if (spec_.is_writable) {
    if (!path.starts_with('/')) path = spec_.folder + "/" + path;
    path += '\0' + (call_->user.empty() ? spec_.user : call_->user);
  }
  order.path_size = static_cast<std::uint32_t>(path.size());
  if (call_->is_write()) order.size = call_->content.size();
  stream_->send(Packet::of(order, path).bytes);
  stream_->lend(call_->content);
  stream_->listen({[](wire::Frame) { return kMaxPieceBytes + kKiB; },
                   std::bind_front(&FileServerLink::on_frame, this), [this] { on_closed(); }});
  return {};
}

// The kernel would kill the interpreter to make room, and with only files left, nothing could start again.
bool FileServerLink::would_fill_memory() const {
  struct statfs disk {};
  if (call_->content.empty() || spec_.is_writable || ::fstatfs(cell_.disk(), &disk) != 0) return false;
  const auto block = static_cast<std::uint64_t>(disk.f_bsize);
  const std::uint64_t used = (disk.f_blocks - disk.f_bfree) * block;
  const std::uint64_t added = std::min(call_->content.size(), disk.f_bfree * block);
  const std::uint64_t limit = spec_.memory_mib * kMiB;
  return used + added > limit - std::min(cell_.reserve_of(limit), 32 * kMiB);
}

void FileServerLink::on_frame(wire::Frame kind, std::optional<std::string> payload) {
  stream_->listen({});
  if (!payload) return finish(fail("read", E2BIG));
  if (kind == wire::Frame::file_done) return finish(std::move(*payload));
  const auto error_number = static_cast<int>(leading_number(*payload).value_or(0));
  finish(fail("move a file", error_number != 0 ? error_number : EIO));
}

// It may have been killed at any time since its last order, so one loss says nothing of this one.
void FileServerLink::on_closed() {
  stream_->close();
  is_server_gone_ = true;
  is_sent_ = false;
  if (!std::exchange(has_retried_, true)) return retry_timer_.after({}, [this] { advance(); });
  if (cell_.memory_kills() > memory_kills_before_) return finish(fail("write", ENOMEM));
  finish(fail("the process that moves the session's files has ended"));
}

void FileServerLink::finish(Result<std::string> answer) {
  call_ = nullptr;
  std::exchange(done_, nullptr)(std::move(answer));
}

}  // namespace sandboxd
