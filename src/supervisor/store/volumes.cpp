#include "supervisor/store/volumes.h"

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/store/record_files.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

Checked<Volumes::Record> read_volume_record(int folder, const std::string& file) {
  const Json json = TRY(read_record_file(folder, file));
  const Field root(json, "it");
  Volumes::Record record{TRY(root["policy"].text()), TRY(root["volume"].text())};
  if (root["caller"]) record.owner = TRY(Caller::parse(root["caller"]));
  record.size_mib = TRY(root["size_mib"].whole(1, 1e9));
  record.classification = TRY(parse_classification(root["classification"]));
  record.created = TRY(root["created"].moment());
  return record;
}

}  // namespace

Json Volumes::Record::to_json() const {
  return {{"policy", policy},
          {"volume", name},
          {"scope", owner ? "caller" : "shared"},
          {"caller", owner ? owner->to_json() : Json()},
          {"size_mib", size_mib},
          {"classification", name_of(classification)},
          {"created", timestamp(created)}};
}

Volumes::Volumes(EventLoop& loop, AuditLog& audit, Fd folder)
    : loop_(loop), audit_(audit), folder_(std::move(folder)) {
  for (const std::string& file : list_folder(folder_.get()).value_or(std::vector<std::string>())) {
    const bool is_half_made = file.ends_with(".draft") || is_empty_file(folder_.get(), file);
    if (is_half_made) ::unlinkat(folder_.get(), file.c_str(), 0);
    if (is_half_made || !file.ends_with(".json")) continue;
    const std::string id = file.substr(0, file.find('.'));
    if (const auto record = read_volume_record(folder_.get(), file)) {
      records_[id] = *record;
      note_at_rest({id});
    } else {
      log::warning("volumes/" + file + " in the state folder is left out: " + record.error().message);
    }
  }
}

std::uint64_t Volumes::growth(const std::vector<std::string>& ids) const {
  std::uint64_t bytes = 0;
  for (const std::string& id : ids) {
    const std::uint64_t now = measure_disk(folder_.get(), id).value_or(0);
    bytes += now - std::min(now, records_.at(id).bytes);
  }
  return bytes;
}

void Volumes::note_at_rest(const std::vector<std::string>& ids) {
  for (const std::string& id : ids) {
    const auto found = records_.find(id);
    if (found == records_.end()) continue;
    bytes_ -= std::exchange(found->second.bytes, measure_disk(folder_.get(), id).value_or(0));
    bytes_ += found->second.bytes;
  }
}

Checked<> Volumes::open(const Caller& caller, const std::string& job, Plan& plan) {
  const Policy& rules = plan.policy->rules;
  for (std::size_t index = 0; index < plan.volume_ids.size(); ++index) {
    const std::string& id = plan.volume_ids[index];
    const std::string subject = "the volume " + in_quotes(plan.job.volumes[index]);
    if (records_.contains(id)) {
      plan.classification = std::max(plan.classification, records_.at(id).classification);
    } else if (exists(id + ".json", folder_.get())) {
      return refuse(Cause::storage_failed,
                    subject + " has a record that cannot be read; see the daemon's log");
    }
    if (plan.classification <= rules.max_classification) continue;
    return refuse(Cause::classification,
                  subject + " has become " + name_of(plan.classification) +
                      ", but the max_classification of " + named(*plan.policy) + " is " +
                      name_of(rules.max_classification),
                  "/volumes/" + std::to_string(index));
  }
  for (std::size_t index = 0; index < plan.volume_ids.size(); ++index) {
    const std::string& id = plan.volume_ids[index];
    const std::string& name = plan.job.volumes[index];
    const bool is_new = !records_.contains(id);
    if (!is_new && records_.at(id).classification == plan.classification) continue;
    const Policy::Volume& granted = rules.volumes.at(name);
    Record record = is_new ? Record{.policy = plan.job.policy,
                                    .name = name,
                                    .owner = granted.is_shared ? std::nullopt : std::optional(caller),
                                    .size_mib = granted.size_mib,
                                    .created = moment_now()}
                           : records_.at(id);
    record.classification = plan.classification;
    if (const Result<> kept = keep(id, record); !kept) {
      return refuse(Cause::storage_failed, kept.error().message);
    }
    audit_.record(
        {is_new ? "volume.created" : "volume.classified",
         job,
         caller.to_json(),
         {{"policy", record.policy}, {"volume", name}, {"classification", name_of(plan.classification)}}});
  }
  return {};
}

// The job does not wait for the sync.
Result<> Volumes::keep(const std::string& id, const Record& record) {
  TRY(write_record_file(folder_.get(), id + ".json", record.to_json(), false));
  records_[id] = record;
  loop_.offload(
      EventLoop::kStoreWork, [folder = folder_.get(), id] { return sync_record_file(folder, id + ".json"); },
      [](const Result<>& synced) { log::if_failed(synced); });
  return {};
}

// The disk goes first, so that it is never there without its classification.
void Volumes::remove(const std::string& id, std::move_only_function<void(Result<>)> done) {
  loop_.offload(
      EventLoop::kStoreWork,
      [folder = folder_.get(), id] {
        return remove_files(folder, id, {wire::kDiskSuffix, ".json"});
      },
      [this, id, done = std::move(done)](const Result<>& removed) mutable {
        note_at_rest({id});
        if (removed) records_.erase(id);
        done(removed);
      });
}

}  // namespace sandboxd
