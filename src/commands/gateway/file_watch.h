#pragma once

#include <string>
#include <vector>

#include "base/loop/event_loop.h"

namespace sandboxd::gateway {

// Looks each second whether files have changed. Unlike inotify, that follows links that are swapped, which is
// how Kubernetes replaces a Secret.
class FileWatch {
 public:
  // Make it before they are first read, so that no change is missed.
  FileWatch(EventLoop& loop, std::vector<std::string> files);

  // A failure of `reload` is logged.
  void start(std::function<Result<>()> reload);

 private:
  [[nodiscard]] std::string stamps() const;
  void look();

  std::vector<std::string> files_;
  std::string stamps_;
  std::function<Result<>()> reload_;
  Timer timer_;
};

}  // namespace sandboxd::gateway
