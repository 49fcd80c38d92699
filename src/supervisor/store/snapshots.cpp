#include "supervisor/store/snapshots.h"

#include <ranges>
#include <set>
#include <utility>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/store/record_files.h"

namespace sandboxd {
namespace {

constexpr std::string_view kIdPrefix = "snapshot_";
constexpr std::size_t kMaxNamesEach = 10'000;
// Records are held in memory, and listed whole.
constexpr std::size_t kMaxRecordsEach = 20'000, kMaxSettingsBytesEach = 8 * kMiB;

Checked<> as_stored(const Result<>& written) {
  if (written) return {};
  return refuse(Cause::storage_failed, written.error().message);
}

// The time comes first. The clock may have been set back since the parent was made.
std::string new_snapshot_id(const Snapshot* parent) {
  constexpr std::size_t kTimeDigits = 14;
  auto time = static_cast<std::uint64_t>(moment_now().time_since_epoch().count());
  if (parent != nullptr) {
    time = std::max<std::uint64_t>(
        time, std::strtoull(parent->id.substr(kIdPrefix.size(), kTimeDigits).c_str(), nullptr, 16) + 1);
  }
  std::array<char, kTimeDigits + 3> digits{};
  std::ignore = std::snprintf(digits.data(), digits.size(), "%014lx", time);
  return std::string(kIdPrefix) + digits.data() + random_hex(9);
}

// The highest of the layers that a merge leaves as they are.
std::shared_ptr<const Snapshot> base_after_merge(const Snapshot& snapshot) {
  std::shared_ptr<const Snapshot> base = snapshot.base;
  for (std::size_t count = base->layers().size(); count > Snapshot::kLayersKept; --count) base = base->base;
  return base;
}

}  // namespace

Snapshots::Snapshots(EventLoop& loop, AuditLog& audit, Fd folder)
    : loop_(loop),
      audit_(audit),
      folder_(std::move(folder)),
      files_(SnapshotFiles::load(folder_.get())),
      tidy_timer_(loop) {
  for (const auto& [id, record] : files_.records) {
    bytes_ += record.bytes;
    last_use_[id] = Clock::now();
  }
  for (const auto& [id, name] : std::exchange(files_.recovered, {})) {
    record_creation(files_.records.at(id), name, true);
  }
  tidy();
}

// Another caller's looks like one that does not exist.
Checked<const SnapshotRecord*> Snapshots::find(const CallerId& caller, const std::string& wanted,
                                               bool sees_all) const {
  const auto named = files_.ids.find({caller, wanted});
  const auto found = files_.records.find(named != files_.ids.end() ? named->second : wanted);
  if (found == files_.records.end() || found->second.is_hidden ||
      (found->second.owner.id() != caller && !sees_all)) {
    return refuse(
        Cause::no_such_snapshot,
        "there is no snapshot " + in_quotes(wanted) + "; `sbx snapshot list` shows those that are yours",
        "/snapshot");
  }
  return &found->second;
}

Checked<std::shared_ptr<const Snapshot>> Snapshots::use(const CallerId& caller, const std::string& wanted) {
  const SnapshotRecord* record = TRY(find(caller, wanted));
  last_use_[record->snapshot->id] = Clock::now();
  return record->snapshot;
}

std::vector<std::string> Snapshots::names_of(const std::string& id) const {
  std::vector<std::string> names;
  for (const auto& [name, named_id] : files_.ids) {
    if (named_id == id) names.push_back(name.second);
  }
  return names;
}

Json Snapshots::list(const std::function<bool(const SnapshotRecord&)>& is_chosen) const {
  std::map<std::string_view, std::vector<std::string_view>> names;
  for (const auto& [name, id] : files_.ids) names[id].push_back(name.second);
  Json listed = Json::array();
  for (const auto& [id, record] : files_.records) {
    if (!record.is_hidden && is_chosen(record)) listed.emplace_back(record.to_json())["names"] = names[id];
  }
  return listed;
}

std::string Snapshots::latest_of(const CallerId& caller, const std::string& job) const {
  const SnapshotRecord* latest = nullptr;
  for (const auto& [id, record] : files_.records) {
    if (record.owner.id() != caller || record.job != job || record.is_hidden) continue;
    if (latest == nullptr || record.created >= latest->created) latest = &record;
  }
  return latest != nullptr ? latest->snapshot->id : "";
}

Checked<> Snapshots::check_room(const CallerId& caller, const ActivePolicy& policy,
                                const SnapshotRecord& more) const {
  const std::uint64_t max_mib = policy.rules.snapshots.value_or(Policy::Snapshots{}).max_mib;
  std::uint64_t bytes = more.bytes;
  std::size_t settings_bytes = more.settings_bytes;
  std::size_t count = 0;
  for (const auto& [id, record] : files_.records) {
    if (record.owner.id() != caller) continue;
    ++count;
    settings_bytes += record.settings_bytes;
    if (record.snapshot->policy == policy.listing.name) bytes += record.bytes;
  }
  if (count >= kMaxRecordsEach || settings_bytes > kMaxSettingsBytesEach) {
    return refuse(Cause::snapshots_full,
                  "one caller can have 20000 snapshots, with 8 MiB of settings in all; delete some with `sbx "
                  "snapshot rm`",
                  "/save_as");
  }
  if (bytes < max_mib * kMiB) return {};
  return refuse(Cause::snapshots_full,
                "this caller's snapshots would take more than the " + std::to_string(max_mib) + " MiB that " +
                    named(policy) + " allows (snapshots.max_mib); delete some with `sbx snapshot rm`",
                "/save_as");
}

Snapshots::Draft Snapshots::draft(const Caller& owner, const std::string& job, const Plan& plan,
                                  std::string name) {
  const Environment& environment = *plan.environment;
  const auto snapshot = std::make_shared<Snapshot>(
      Snapshot{.id = new_snapshot_id(environment.from.get()),
               .policy = plan.job.policy,
               .image_digest = plan.image_digest(),
               .parent = environment.from ? environment.from->id : "",
               .base = environment.from,
               .classification = plan.classification,
               .settings = plan.job.saved_settings ? *plan.job.saved_settings : environment.settings()});
  return {{.snapshot = snapshot,
           .owner = owner,
           .job = job,
           .created = moment_now(),
           .retention = plan.policy->rules.snapshots.value_or(Policy::Snapshots{}).retention,
           .settings_bytes = to_text(snapshot->settings.to_json()).size()},
          std::move(name),
          plan.policy};
}

std::optional<std::uint64_t> Snapshots::bytes_to_merge(const Draft& draft) const {
  std::vector<std::string> layers = draft.record.snapshot->layers();
  layers.pop_back();
  if (layers.size() < Snapshot::kLayersToMerge) return std::nullopt;
  std::uint64_t bytes = 0;
  for (const std::string& id : layers | std::views::drop(Snapshot::kLayersKept)) {
    bytes += files_.records.at(id).bytes;
  }
  return bytes;
}

Reservation Snapshots::promise(const Draft& draft) {
  log::if_failed(write_snapshot_promise(folder(), draft.record, draft.name));
  loop_.offload(
      EventLoop::kStoreWork,
      [folder = folder(), id = draft.id()] { return sync_snapshot_promise(folder, id); },
      [](const Result<>&) {});  // a short job's may be gone already
  return Reservation([this, id = draft.id()] {
    enqueue({[folder = folder(), id] { return remove_snapshot_promise(folder, id); },
             [](const Result<>& removed) { log::if_failed(removed); }});
  });
}

void Snapshots::add(Draft draft, bool is_merged, Done done) {
  const std::string id = draft.id();
  SnapshotRecord& record = draft.record;
  if (is_merged) record.snapshot->base = base_after_merge(*record.snapshot);
  const auto bytes = measure_disk(folder(), id);
  record.bytes = bytes.value_or(0);
  record.created = moment_now();
  record.is_hidden = true;
  const Checked<> room = bytes ? check_room(record.owner.id(), *draft.policy, record)
                               : as_stored(std::unexpected(bytes.error()));
  if (!room) {
    return enqueue({[folder = folder(), id] { return remove_snapshot(folder, id); },
                    [room, done](const Result<>&) { done(room); }});
  }
  // It counts from now on, and can be found once it is on the disk.
  files_.records[id] = record;
  bytes_ += record.bytes;
  enqueue({[folder = folder(), record, name = draft.name] { return write_snapshot(folder, record, name); },
           [this, id, name = draft.name, done = std::move(done)](const Result<>& written) {
             if (written) {
               SnapshotRecord& added = files_.records.at(id);
               added.is_hidden = false;
               if (!name.empty()) files_.ids[{added.owner.id(), name}] = id;
               last_use_[id] = Clock::now();
               record_creation(added, name, false);
             }
             done(as_stored(written));
           }});
}

void Snapshots::record_creation(const SnapshotRecord& record, const std::string& name, bool is_recovered) {
  const Json all = record.to_json();
  Json facts{{"snapshot", record.snapshot->id}};
  for (const char* key : {"parent", "image_digest", "policy", "classification", "bytes"}) {
    facts[key] = all[key];
  }
  if (!name.empty()) facts["name"] = name;
  if (!record.snapshot->memory_terms.empty()) facts["memory"] = true;
  if (is_recovered) facts["recovered"] = true;
  audit_.record({"snapshot.created", record.job, record.owner.to_json(), std::move(facts)});
}

void Snapshots::set_name(const SnapshotName& name, const std::string& id, Done done) {
  const auto own_names =
      std::distance(files_.ids.lower_bound({name.first, ""}), files_.ids.upper_bound({name.first, "~"}));
  if (std::cmp_greater_equal(own_names, kMaxNamesEach)) {
    return done(refuse(Cause::snapshots_full, "one caller's snapshots can have 10000 names", "/name"));
  }
  enqueue({[folder = folder(), name, id] { return write_snapshot_name(folder, name, id); },
           [this, name, id, done = std::move(done)](const Result<>& written) {
             if (written) files_.ids.erase(name);
             if (written && files_.records.contains(id) && !files_.records.at(id).is_hidden) {
               files_.ids[name] = id;
             }
             done(as_stored(written));
           }});
}

void Snapshots::remove_name(const SnapshotName& name, Done done) {
  enqueue({[folder = folder(), name, id = files_.ids.extract(name).mapped()] {
             return forget_snapshot_name(folder, name, id);
           },
           [done = std::move(done)](const Result<>& written) { done(as_stored(written)); }});
}

void Snapshots::remove(const std::string& id, Done done) {
  SnapshotRecord& record = files_.records.at(id);
  record.is_hidden = true;
  for (const std::string& name : names_of(id)) {
    remove_name({record.owner.id(), name}, [](const Checked<>&) {});
  }
  enqueue({[folder = folder(), id] { return hide_snapshot(folder, id); },
           [done = std::move(done)](const Result<>& written) { done(as_stored(written)); }});
}

void Snapshots::enqueue(Change change) {
  changes_.push_back(std::move(change));
  if (changes_.size() == 1) write_next();
}

void Snapshots::write_next() {
  loop_.offload(EventLoop::kStoreWork, std::move(changes_.front().write), [this](const Result<>& written) {
    const auto then = std::move(changes_.front().then);
    changes_.pop_front();
    if (!changes_.empty()) write_next();
    then(written);
    tidy_timer_.after(std::chrono::milliseconds(10), [this] { tidy(); });
  });
}

// Children go before their parents, each time that the last changes are on the disk.
void Snapshots::tidy() {
  if (files_.records.empty()) return;
  tidy_timer_.after(std::chrono::seconds(1), [this] { tidy(); });
  if (!changes_.empty()) return;
  std::set<std::string_view> kept_by_name;
  for (const auto& [name, id] : files_.ids) {
    if (!name.second.starts_with("cache-")) kept_by_name.insert(id);
  }
  std::vector<std::string> unused;
  for (const auto& [id, record] : files_.records) {
    if (record.snapshot.use_count() > 1) {
      last_use_[id] = Clock::now();
    } else if (record.is_hidden ||
               (!kept_by_name.contains(id) && Clock::now() - last_use_[id] > record.retention)) {
      unused.push_back(id);
    }
  }
  for (const std::string& id : unused) {
    if (!files_.records.at(id).is_hidden) {
      audit_.record({.type = "snapshot.expired",
                     .caller = files_.records.at(id).owner.to_json(),
                     .facts = {{"snapshot", id}}});
      remove(id, [](const Checked<>&) {});
      continue;
    }
    bytes_ -= files_.records.extract(id).mapped().bytes;
    last_use_.erase(id);
    enqueue({[folder = folder(), id] { return remove_snapshot(folder, id); },
             [](const Result<>& removed) { log::if_failed(removed); }});
  }
}

}  // namespace sandboxd
