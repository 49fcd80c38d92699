#pragma once

#include <map>
#include <memory>
#include <set>

#include "base/loop/event_loop.h"
#include "contract/catalog.h"
#include "supervisor/host/launcher_link.h"

namespace sandboxd {

// The launcher keeps each revision of a policy, and with it the files of its image, for the jobs that were
// accepted under it. This tells it when a revision has been replaced and the last of those is gone.
class RevisionWatch {
 public:
  RevisionWatch(EventLoop& loop, LauncherLink& link) : link_(link), timer_(loop) {}

  void follow(const Catalog& catalog);

 private:
  void release_unused();

  LauncherLink& link_;
  // Each catalog has its own copy of a revision's policy.
  std::multimap<std::uint64_t, std::weak_ptr<const ActivePolicy>> copies_;
  std::set<std::uint64_t> current_, replaced_;
  Timer timer_;
};

}  // namespace sandboxd
