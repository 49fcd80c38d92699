#include "supervisor/main/revision_watch.h"

#include "wire/realm.h"

namespace sandboxd {

void RevisionWatch::follow(const Catalog& catalog) {
  replaced_.merge(current_);
  current_.clear();
  for (const auto& [name, policy] : catalog.policies) {
    for (const auto& each : {policy, policy->installer}) {
      if (!each) continue;
      copies_.emplace(each->listing.revision, each);
      current_.insert(each->listing.revision);
      replaced_.erase(each->listing.revision);
    }
  }
  release_unused();
}

void RevisionWatch::release_unused() {
  std::erase_if(copies_, [](const auto& copy) { return copy.second.expired(); });
  std::erase_if(replaced_, [this](std::uint64_t revision) {
    if (copies_.contains(revision)) return false;
    for (const std::uint64_t each : {revision, revision | wire::kWithGpus}) {
      link_.send({.kind = wire::Request::Kind::release_revision, .revision = each});
    }
    return true;
  });
  if (!replaced_.empty()) timer_.after(std::chrono::milliseconds(200), [this] { release_unused(); });
}

}  // namespace sandboxd
