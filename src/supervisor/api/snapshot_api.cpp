#include "supervisor/api/snapshot_api.h"

namespace sandboxd {

std::vector<Method> SnapshotApi::methods() {
  return {
      {"image.list", std::bind_front(&SnapshotApi::list_images, this), {"policy", "image"}},
      {"snapshot.list", std::bind_front(&SnapshotApi::list, this), {"snapshot"}},
      {"snapshot.name", std::bind_front(&SnapshotApi::name, this), {"snapshot", "name"}},
      {"snapshot.delete", std::bind_front(&SnapshotApi::remove, this), {"snapshot"}},
  };
}

Checked<> SnapshotApi::list_images(const Asked& asked) const {
  const auto policy = TRY(find_policy(TRY(asked.params["policy"].text()), asked.call->caller(), catalog_));
  if (!policy->rules.is_writable) {
    return refuse(Cause::not_in_policy,
                  named(*policy) + " has no writable filesystem, so its jobs cannot name an image",
                  "/policy");
  }
  Json images = Json::array();
  if (const Field wanted = asked.params["image"]) {
    images.push_back(TRY(find_image(*policy, TRY(wanted.text())))->to_json());
  } else {
    for (const ImageListing& image : policy->listing.images) {
      if (!image.is_only_for_snapshots) images.push_back(image.to_json());
    }
  }
  asked.call->answer({{"images", std::move(images)}});
  return {};
}

Checked<> SnapshotApi::list(const Asked& asked) const {
  const Caller& caller = asked.call->caller();
  const Field wanted = asked.params["snapshot"];
  const SnapshotRecord* only =
      wanted ? TRY(snapshots_.find(caller.id(), TRY(wanted.text()), catalog_.is_admin(caller))) : nullptr;
  asked.call->answer({{"snapshots", snapshots_.list([&](const SnapshotRecord& record) {
                         return only != nullptr ? &record == only
                                                : catalog_.may_see(caller, record.owner.id());
                       })}});
  return {};
}

Checked<Snapshots::Done> SnapshotApi::begin_change(const Asked& asked, const char* type, Json facts) const {
  TRY(audited(audit_.try_record({.type = type, .caller = asked.call->caller().to_json(), .facts = facts})));
  return [call = asked.call, facts = std::move(facts)](const Checked<>& changed) {
    changed ? call->answer(facts) : call->refuse(changed.error());
  };
}

Checked<> SnapshotApi::name(const Asked& asked) {
  const CallerId caller = asked.call->caller().id();
  const std::string id = TRY(snapshots_.use(caller, TRY(asked.params["snapshot"].text())))->id;
  const std::string name = TRY(parse_snapshot_name(asked.params["name"]));
  snapshots_.set_name({caller, name}, id,
                      TRY(begin_change(asked, "snapshot.named", {{"snapshot", id}, {"name", name}})));
  return {};
}

Checked<> SnapshotApi::remove(const Asked& asked) {
  const Caller& caller = asked.call->caller();
  const std::string wanted = TRY(asked.params["snapshot"].text());
  const std::string id = TRY(snapshots_.find(caller.id(), wanted, catalog_.is_admin(caller)))->snapshot->id;
  const bool is_deleted = wanted == id || snapshots_.names_of(id).size() == 1;
  Json facts{{"snapshot", id}, {"deleted", is_deleted}};
  if (wanted != id) facts["name"] = wanted;
  Snapshots::Done done = TRY(begin_change(asked, "snapshot.deleted", std::move(facts)));
  is_deleted ? snapshots_.remove(id, std::move(done))
             : snapshots_.remove_name({caller.id(), wanted}, std::move(done));
  return {};
}

}  // namespace sandboxd
