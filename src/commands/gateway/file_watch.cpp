#include "commands/gateway/file_watch.h"

#include <sys/stat.h>

#include "base/codec/text.h"
#include "base/loop/log.h"

namespace sandboxd::gateway {

FileWatch::FileWatch(EventLoop& loop, std::vector<std::string> files)
    : files_(std::move(files)), stamps_(stamps()), timer_(loop) {}

void FileWatch::start(std::function<Result<>()> reload) {
  reload_ = std::move(reload);
  look();
}

// Empty unless all are regular files, since a pipe can be read only once.
std::string FileWatch::stamps() const {
  std::string stamps;
  for (const std::string& file : files_) {
    struct stat status {};
    if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
    stamps += std::to_string(status.st_ino) + " " + std::to_string(status.st_size) + " " +
              std::to_string(status.st_ctim.tv_sec) + "." + std::to_string(status.st_ctim.tv_nsec) + " ";
  }
  return stamps;
}

void FileWatch::look() {
  timer_.after(std::chrono::seconds(1), [this] { look(); });
  const std::string before = std::exchange(stamps_, stamps());
  if (stamps_ == before) return;
  const Result<> reloaded = stamps_.empty() ? fail("it is missing, or is no regular file") : reload_();
  if (reloaded) return log::info("reloaded " + in_quotes(files_.front()));
  log::warning("the earlier " + in_quotes(files_.front()) +
               " stays in force: " + printable(reloaded.error().message));
}

}  // namespace sandboxd::gateway
