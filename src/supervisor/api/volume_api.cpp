#include "supervisor/api/volume_api.h"

namespace sandboxd {

std::vector<Method> VolumeApi::methods() {
  return {
      {"volume.list", std::bind_front(&VolumeApi::list, this)},
      {"volume.delete", std::bind_front(&VolumeApi::remove, this), {"policy", "volume", "uid"}},
  };
}

bool VolumeApi::may_see(const Caller& caller, const Volumes::Record& volume) const {
  if (volume.owner) return catalog_.may_see(caller, volume.owner->uid);
  return catalog_.is_admin(caller) || find_policy(volume.policy, caller, catalog_).has_value();
}

Checked<> VolumeApi::list(const Asked& asked) const {
  Json volumes = Json::array();
  for (const auto& [id, record] : context_.volumes.records()) {
    if (!may_see(asked.call->caller(), record)) continue;
    volumes.emplace_back(record.to_json())
        .update({{"bytes", record.bytes + context_.volumes.growth({id})},
                 {"in_use", context_.admission.is_held(id)}});
  }
  asked.call->answer({{"volumes", std::move(volumes)}});
  return {};
}

Checked<> VolumeApi::remove(const Asked& asked) {
  const Caller& caller = asked.call->caller();
  const std::string policy = TRY(asked.params["policy"].text());
  const std::string name = TRY(asked.params["volume"].text());
  const auto& records = context_.volumes.records();
  const auto owner = static_cast<uid_t>(TRY(asked.params["uid"].whole(0, UINT32_MAX, caller.uid)));
  auto found = records.find(volume_id(policy, name, owner));
  if (found == records.end() && !asked.params["uid"]) found = records.find(volume_id(policy, name, {}));
  if (found == records.end() || !may_see(caller, found->second)) {
    return refuse(Cause::no_such_volume,
                  "there is no volume " + in_quotes(name) + " under policy " + in_quotes(policy) +
                      "; `sbx volume list` shows those that are yours",
                  "/volume");
  }
  const auto& [id, record] = *found;
  if (!record.owner && !catalog_.is_admin(caller)) {
    return refuse(Cause::caller_not_allowed, "only an admin can delete a shared volume", "/volume");
  }
  if (context_.admission.is_held(id)) {
    return refuse(Cause::volume_in_use,
                  "a job or session has the volume " + in_quotes(name) + "; end that first", "/volume");
  }
  Json facts{{"policy", policy}, {"volume", name}, {"uid", record.owner ? Json(owner) : Json()}};
  TRY(audited(
      context_.audit.try_record({.type = "volume.deleted", .caller = caller.to_json(), .facts = facts})));
  context_.volumes.remove(id, [call = asked.call, facts = std::move(facts),
                               held = context_.admission.hold_volumes({id})](const Result<>& removed) {
    removed ? call->answer(facts) : call->refuse({Cause::storage_failed, removed.error().message});
  });
  return {};
}

}  // namespace sandboxd
