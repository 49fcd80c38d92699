#include "supervisor/store/snapshots.h"

#include <set>
#include <utility>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/loop/log.h"
#include "base/sys/files.h"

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

}  // namespace

Snapshots::Snapshots(EventLoop& loop, Fd folder)
    : loop_(loop), folder_(std::move(folder)), files_(SnapshotFiles::load(folder_.get())), tidy_timer_(loop) {
  for (const auto& [id, record] : files_.records) {
    bytes_ += record.bytes;
    last_use_[id] = Clock::now();
  }
  tidy();
}

// Another caller's looks like one that does not exist.
Checked<const SnapshotRecord*> Snapshots::find(uid_t caller, const std::string& wanted, bool sees_all) const {
  const auto named = files_.ids.find({caller, wanted});
  const auto found = files_.records.find(named != files_.ids.end() ? named->second : wanted);
  if (found == files_.records.end() || found->second.is_hidden ||
      (found->second.owner.uid != caller && !sees_all)) {
    return refuse(
        Cause::no_such_snapshot,
        "there is no snapshot " + in_quotes(wanted) + "; `sbx snapshot list` shows those that are yours",
        "/snapshot");
  }
  return &found->second;
}

Checked<std::shared_ptr<const Snapshot>> Snapshots::use(uid_t caller, const std::string& wanted) {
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

Checked<> Snapshots::check_room(uid_t caller, const Plan& plan, const SnapshotRecord& more) const {
  const auto& rules = plan.policy->rules.snapshots;
  if (plan.job.save_as.empty() || !rules) return {};
  std::uint64_t bytes = more.bytes;
  std::size_t settings_bytes = more.settings_bytes;
  std::size_t count = 0;
  for (const auto& [id, record] : files_.records) {
    if (record.owner.uid != caller) continue;
    ++count;
    settings_bytes += record.settings_bytes;
    if (record.snapshot->policy == plan.job.policy) bytes += record.bytes;
  }
  if (count >= kMaxRecordsEach || settings_bytes > kMaxSettingsBytesEach) {
    return refuse(Cause::snapshots_full,
                  "one caller can have 20000 snapshots, with 8 MiB of settings in all; delete some with `sbx "
                  "snapshot rm`",
                  "/save_as");
  }
  if (bytes < rules->max_mib * kMiB) return {};
  return refuse(Cause::snapshots_full,
                "this caller's snapshots would take more than the " + std::to_string(rules->max_mib) +
                    " MiB that " + named(*plan.policy) +
                    " allows (snapshots.max_mib); delete some with `sbx snapshot rm`",
                "/save_as");
}

// The time comes first. The clock may have been set back since the parent was made.
std::string Snapshots::new_id(const Plan& plan) {
  constexpr std::size_t kTimeDigits = 14;
  auto time = static_cast<std::uint64_t>(moment_now().time_since_epoch().count());
  if (const auto& from = plan.environment->from) {
    time = std::max<std::uint64_t>(
        time, std::strtoull(from->id.substr(kIdPrefix.size(), kTimeDigits).c_str(), nullptr, 16) + 1);
  }
  std::array<char, kTimeDigits + 3> digits{};
  std::ignore = std::snprintf(digits.data(), digits.size(), "%014lx", time);
  return std::string(kIdPrefix) + digits.data() + random_hex(9);
}

void Snapshots::add(const Caller& owner, const Plan& plan, const std::string& id, Done done) {
  const Environment& environment = *plan.environment;
  const Snapshot snapshot{id,
                          plan.job.policy,
                          plan.image_digest(),
                          environment.from,
                          plan.classification,
                          plan.job.saved_settings ? *plan.job.saved_settings : environment.settings()};
  const auto bytes = measure_snapshot(folder(), id);
  const SnapshotRecord record{
      .snapshot = std::make_shared<Snapshot>(snapshot),
      .owner = owner,
      .created = moment_now(),
      .bytes = bytes.value_or(0),
      .retention = plan.policy->rules.snapshots.value_or(Policy::Snapshots{}).retention,
      .is_hidden = true,
      .settings_bytes = to_text(snapshot.settings.to_json()).size()};
  const Checked<> room =
      bytes ? check_room(owner.uid, plan, record) : as_stored(std::unexpected(bytes.error()));
  if (!room) {
    return enqueue({[folder = folder(), id] { return remove_snapshot(folder, id); },
                    [room, done](const Result<>&) { done(room); }});
  }
  // It counts from now on, and can be found once it is on the disk.
  files_.records[id] = record;
  bytes_ += record.bytes;
  const SnapshotName name{owner.uid, plan.job.save_as};
  const auto write = [folder = folder(), record, name]() -> Result<> {
    TRY(write_snapshot_record(folder, record));
    return write_snapshot_name(folder, name, record.snapshot->id);
  };
  enqueue({write, [this, id, name, done = std::move(done)](const Result<>& written) {
             if (written) {
               files_.records.at(id).is_hidden = false;
               files_.ids[name] = id;
               last_use_[id] = Clock::now();
             }
             done(as_stored(written));
           }});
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
  for (const std::string& name : names_of(id)) remove_name({record.owner.uid, name}, [](const Checked<>&) {});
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
