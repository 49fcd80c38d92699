#pragma once

#include <vector>

#include "base/loop/event_loop.h"
#include "supervisor/host/launcher_link.h"

namespace sandboxd {

// Asks the launcher for a new catalog when the image folder changes, or an admin wants one. Requests wait for
// that, so one that is sent after a build or a removal never meets the images as they were.
class CatalogWatch {
 public:
  CatalogWatch(EventLoop& loop, LauncherLink& link) : loop_(loop), link_(link), settled_(loop) {}

  void start(Fd inotify);
  // Runs `resume` once the catalog has every change made so far, which is usually at once.
  void when_current(Callback resume);
  // The same, once the configuration and the policies have been read again.
  void reload(Callback resume);
  void note_loaded();

 private:
  void await_change();
  void take_changes();

  EventLoop& loop_;
  LauncherLink& link_;
  Watch changes_;
  Timer settled_;
  unsigned loads_due_ = 0;
  std::vector<Callback> waiting_;
};

}  // namespace sandboxd
