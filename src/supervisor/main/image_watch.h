#pragma once

#include <vector>

#include "base/loop/event_loop.h"
#include "supervisor/host/launcher_link.h"

namespace sandboxd {

// Has the launcher list the images anew when their folder changes. Requests wait for that, so one that is
// sent after a build or a removal never meets the images as they were.
class ImageWatch {
 public:
  ImageWatch(EventLoop& loop, LauncherLink& link) : loop_(loop), link_(link), settled_(loop) {}

  void start(Fd inotify);
  // Runs `resume` once the catalog has every change made so far, which is usually at once.
  void when_current(Callback resume);
  void note_listed();

 private:
  void await_change();
  void take_changes();

  EventLoop& loop_;
  LauncherLink& link_;
  Watch changes_;
  Timer settled_;
  unsigned listings_due_ = 0;
  std::vector<Callback> waiting_;
};

}  // namespace sandboxd
