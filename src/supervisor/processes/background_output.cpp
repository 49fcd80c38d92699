#include "supervisor/processes/background_output.h"

#include "base/sys/files.h"

namespace sandboxd {

void BackgroundOutput::adopt(Fd pipe) {
  constexpr std::size_t kMaxSources = 128;
  if (!pipe) return;
  if (sources_.size() == kMaxSources) sources_.pop_front();
  await(sources_.emplace(sources_.end(), Watch(loop_, std::move(pipe)), Timer(loop_)));
}

void BackgroundOutput::await(std::list<Source>::iterator source) {
  source->pipe.when_readable([this, source] {
    if (!read(*source)) {
      sources_.erase(source);
      return;
    }
    source->pipe.rest();
    source->rest.after(std::chrono::milliseconds(5) * sources_.size(), [this, source] { await(source); });
  });
}

bool BackgroundOutput::read(const Source& source) {
  std::string bytes;
  const bool is_open = read_available(source.pipe.fd(), bytes, 64 * kKiB);
  buffer_.add(bytes);
  return is_open;
}

std::string BackgroundOutput::take() {
  sources_.remove_if([this](const Source& source) { return !read(source); });
  return std::exchange(buffer_, OutputBuffer(limit_)).text();
}

}  // namespace sandboxd
