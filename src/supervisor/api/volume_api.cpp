#include "supervisor/api/volume_api.h"

namespace sandboxd {

std::vector<Method> VolumeApi::methods() {
  return {
      {"volume.list", std::bind_front(&VolumeApi::list, this)},
      {"volume.delete",
       std::bind_front(&VolumeApi::remove, this),
       {"policy", "volume", "uid", "caller_name"}},
  };
}

bool VolumeApi::may_see(const Caller& caller, const Volumes::Record& volume) const {
  if (volume.owner) return catalog_.may_see(caller, volume.owner->id());
  return catalog_.is_admin(caller) || find_policy(volume.policy, caller, catalog_).has_value();
}

bool VolumeApi::is_in_use(const std::string& id) const {
  return context_.admission.is_held(id) &&
         std::ranges::any_of(std::views::values(jobs_.all()), [&](const auto& task) {
           const bool has_cell =
               task->state() == Task::State::starting || task->state() == Task::State::running;
           return has_cell && std::ranges::count(task->plan().volume_ids, id) > 0;
         });
}

Checked<> VolumeApi::list(const Asked& asked) const {
  Json volumes = Json::array();
  for (const auto& [id, record] : context_.volumes.records()) {
    if (!may_see(asked.call->caller(), record)) continue;
    volumes.emplace_back(record.to_json())
        .update({{"bytes", record.bytes + context_.volumes.growth({id})}, {"in_use", is_in_use(id)}});
  }
  asked.call->answer({{"volumes", std::move(volumes)}});
  return {};
}

Checked<> VolumeApi::remove(const Asked& asked) {
  const Caller& caller = asked.call->caller();
  const std::string policy = TRY(asked.params["policy"].text());
  const std::string name = TRY(asked.params["volume"].text());
  const auto& records = context_.volumes.records();
  CallerId owner = caller.id();
  if (asked.params["uid"]) owner = {static_cast<uid_t>(TRY(asked.params["uid"].whole(0, UINT32_MAX)))};
  if (asked.params["caller_name"]) owner.name = TRY(parse_caller_name(asked.params["caller_name"]));
  auto found = records.find(volume_id(policy, name, owner));
  if (found == records.end() && !asked.params["uid"] && !asked.params["caller_name"]) {
    found = records.find(volume_id(policy, name, {}));
  }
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
  return remove_once_free(asked.call, id);
}

Checked<> VolumeApi::remove_once_free(const std::shared_ptr<Call>& call, const std::string& id) {
  const auto found = context_.volumes.records().find(id);
  if (found == context_.volumes.records().end()) {
    return refuse(Cause::no_such_volume, "it has just been deleted", "/volume");
  }
  const Volumes::Record& record = found->second;
  if (is_in_use(id)) {
    return refuse(Cause::volume_in_use,
                  "a job or session has the volume " + in_quotes(record.name) + "; end that first",
                  "/volume");
  }
  if (context_.admission.is_held(id)) {
    waiting_.emplace_back(call, id);
    if (retry_.pending()) return {};
    retry_.after(std::chrono::milliseconds(5), [this] {
      for (const auto& [waiter, volume] : std::exchange(waiting_, {})) {
        if (const Checked<> begun = remove_once_free(waiter, volume); !begun) waiter->refuse(begun.error());
      }
    });
    return {};
  }
  Json facts{{"policy", record.policy},
             {"volume", record.name},
             {"uid", record.owner ? Json(record.owner->uid) : Json()}};
  if (record.owner && !record.owner->name.empty()) facts["caller_name"] = record.owner->name;
  TRY(audited(context_.audit.try_record(
      {.type = "volume.deleted", .caller = call->caller().to_json(), .facts = facts})));
  context_.volumes.remove(id, [call, facts = std::move(facts),
                               held = context_.admission.hold_volumes({id})](const Result<>& removed) {
    removed ? call->answer(facts) : call->refuse({Cause::storage_failed, removed.error().message});
  });
  return {};
}

}  // namespace sandboxd
