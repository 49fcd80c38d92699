#include "supervisor/processes/output_pipe.h"

#include <sys/ioctl.h>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

// So much is read before other callers get a turn.
constexpr std::size_t kOutputSliceBytes = 256 * kKiB;
constexpr std::size_t kEagerReads = 16, kFloodBytes = 64 * kKiB;
constexpr auto kReadInterval = std::chrono::milliseconds(1);

}  // namespace

OutputPipe::OutputPipe(EventLoop& loop, Watch pipe, Take take)
    : pipe_(std::move(pipe)), take_(std::move(take)), rest_(loop) {
  resume();
}

void OutputPipe::resume() {
  if (pipe_) pipe_.when_readable([this] { read_and_await(); });
}

std::pair<std::size_t, bool> OutputPipe::read(std::size_t max_bytes) {
  std::string bytes;
  if (reads_ > kEagerReads) bytes.reserve(max_bytes);
  if (!read_available(pipe_.fd(), bytes, max_bytes)) pipe_.close();
  return {bytes.size(), bytes.empty() || take_(bytes)};
}

// Waking us costs a job more than printing a line does. One that prints many is read at intervals.
void OutputPipe::read_and_await() {
  const auto [size, has_room] = read(kOutputSliceBytes);
  if (!pipe_) return;
  if (++reads_ == kEagerReads) widen_pipe(pipe_.fd());
  if (!has_room) return;
  if (reads_ < kEagerReads || size >= kFloodBytes) return resume();
  pipe_.rest();
  rest_.after(kReadInterval, [this] { resume(); });
}

Fd OutputPipe::finish() {
  rest_.cancel();
  // More than it says it has: a terminal counts only a part, and only a read shows the end.
  if (int waiting = 0; pipe_ && ::ioctl(pipe_.fd(), FIONREAD, &waiting) == 0) {
    read(static_cast<std::size_t>(waiting) + (2 * kFloodBytes));
  }
  return pipe_.release();
}

}  // namespace sandboxd
