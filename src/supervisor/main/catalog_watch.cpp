#include "supervisor/main/catalog_watch.h"

#include "base/sys/files.h"

namespace sandboxd {

void CatalogWatch::start(Fd inotify) {
  changes_ = Watch(loop_, std::move(inotify));
  await_change();
}

void CatalogWatch::await_change() {
  changes_.when_readable([this] {
    // A build ends in two renames, which need only one listing.
    settled_.after(std::chrono::milliseconds(2), [this] {
      take_changes();
      await_change();
    });
  });
}

void CatalogWatch::take_changes() {
  std::string events;
  if (changes_) read_available(changes_.fd(), events, SIZE_MAX);
  if (events.empty()) return;
  ++loads_due_;
  link_.send({.kind = wire::Request::Kind::list_images});
}

void CatalogWatch::when_current(Callback resume) {
  take_changes();
  if (loads_due_ == 0) return resume();
  waiting_.push_back(std::move(resume));
}

void CatalogWatch::reload(Callback resume) {
  ++loads_due_;
  link_.send({.kind = wire::Request::Kind::reload});
  waiting_.push_back(std::move(resume));
}

void CatalogWatch::note_loaded() {
  if (--loads_due_ > 0) return;
  for (Callback& resume : std::exchange(waiting_, {})) resume();
}

}  // namespace sandboxd
