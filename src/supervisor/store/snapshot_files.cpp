#include "supervisor/store/snapshot_files.h"

#include <filesystem>

#include "base/codec/crypto.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/store/record_files.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

std::string file_of(const SnapshotName& name) {
  return sha256(name.first.text() + "/" + name.second) + ".name";
}

Json stored_form(const SnapshotRecord& record) {
  Json json = record.to_json();
  json["base"] = record.snapshot->base ? Json(record.snapshot->base->id) : Json();
  if (!record.snapshot->memory_terms.empty()) json["memory_terms"] = record.snapshot->memory_terms;
  return json;
}

// Ids sort by age, so its base has been read.
Checked<SnapshotRecord> parse_snapshot_record(const Json& json, const SnapshotFiles& earlier) {
  const Field root(json, "it");
  SnapshotRecord record{std::make_shared<Snapshot>()};
  Snapshot& snapshot = *record.snapshot;
  snapshot.id = TRY(root["id"].text());
  snapshot.policy = TRY(root["policy"].text());
  snapshot.image_digest = TRY(root["image_digest"].text());
  snapshot.classification = TRY(parse_classification(root["classification"]));
  snapshot.settings = TRY(ImageSettings::parse(root["settings"]));
  record.settings_bytes = to_text(root["settings"].json()).size();
  if (root["memory_terms"]) snapshot.memory_terms = TRY(root["memory_terms"].sha256());
  if (root["parent"]) snapshot.parent = TRY(root["parent"].text());
  if (root["base"]) {
    const auto base = earlier.records.find(TRY(root["base"].text()));
    if (base == earlier.records.end()) return root["base"].wrong("is missing");
    snapshot.base = base->second.snapshot;
  }
  record.owner = TRY(Caller::parse(root["caller"]));
  record.job = TRY(root["job"].text());
  record.created = TRY(root["created"].moment());
  record.retention = std::chrono::duration<double>(TRY(root["retain_s"].number(0, 1e9)));
  return record;
}

// Each step can be taken again. The crash may have come while the cell was being saved, and a disk that has
// no record yet may have been merged, so only the live one counts.
Result<> take_live_disk(int folder, const SnapshotRecord& record, const std::string& name,
                        const std::string& live) {
  const std::string& id = record.snapshot->id;
  const std::string disk = id + wire::kDiskSuffix;
  if (!exists(id + ".json", folder)) {
    TRY(remove_files(folder, id, {wire::kDiskSuffix}));
    TRY(write_record_file(folder, id + ".json", stored_form(record)));
  }
  if (!name.empty()) TRY(write_snapshot_name(folder, {record.owner.id(), name}, id));
  if (exists(disk, folder)) return {};
  TRY(check(::renameat(folder, live.c_str(), folder, disk.c_str()), "rename", disk));
  TRY(check(::fsync(folder), "sync the folder of", disk));
  return {};
}

// A disk that could not be checked is kept too, but the name stays where it was.
Checked<> keep_promise(int folder, const std::string& id, SnapshotFiles& files) {
  const bool is_whole = exists(id + wire::kLiveDiskSuffix, folder);
  const std::string live = id + (is_whole ? wire::kLiveDiskSuffix : wire::kUncheckedDiskSuffix);
  if (exists(live, folder) && !exists(id + ".hidden", folder) && !is_empty_file(folder, id + ".promise")) {
    const Json json = TRY(read_record_file(folder, id + ".promise"));
    const std::string name = is_whole ? TRY(Field(json, "it")["name"].text()) : "";
    SnapshotRecord record = TRY(parse_snapshot_record(json, files));
    record.created = moment_now();
    if (const Result<> taken = take_live_disk(folder, record, name, live); !taken) {
      files.put_off.push_back(record.snapshot);
      return refuse(Cause::storage_failed, taken.error().message);
    }
    if (is_whole) files.ids[{record.owner.id(), name}] = id;
    if (!is_whole) log::warning(id + " could not be checked after a crash, so it is kept without its name");
    files.recovered[id] = name;
    files.records.try_emplace(id, std::move(record));
  }
  log::if_failed(remove_snapshot_promise(folder, id));
  return {};
}

// HASH.name sorts ahead of every id.
Checked<> load_snapshot_file(int folder, const std::filesystem::path& file, SnapshotFiles& files) {
  const std::string id = file.string().substr(0, file.string().find('.'));
  const auto has = [&](const char* suffix) { return exists(id + suffix, folder); };
  if (file.extension() == ".promise") return keep_promise(folder, id, files);
  if (file.extension() == ".json" || file.extension() == ".hidden") {
    SnapshotRecord record = TRY(parse_snapshot_record(TRY(read_record_file(folder, file)), files));
    record.is_hidden = file.extension() == ".hidden";
    files.records[id] = std::move(record);
  } else if (file.extension() == ".name") {
    const Json json = TRY(read_record_file(folder, file));
    const Field root(json, "it");
    files.ids[{TRY(Caller::parse(root["caller"])).id(), TRY(root["name"].text())}] =
        TRY(root["snapshot"].text());
  } else if (file == id + wire::kDiskSuffix ? !has(".json") && !has(".hidden")
                                            : file.extension() == ".draft" || !has(".promise")) {
    ::unlinkat(folder, file.c_str(), 0);
  }
  return {};
}

}  // namespace

Json SnapshotRecord::to_json() const {
  return {{"id", snapshot->id},
          {"policy", snapshot->policy},
          {"caller", owner.to_json()},
          {"job", job},
          {"image_digest", snapshot->image_digest},
          {"parent", snapshot->parent.empty() ? Json() : Json(snapshot->parent)},
          {"bytes", bytes},
          {"memory", !snapshot->memory_terms.empty()},
          {"created", timestamp(created)},
          {"retain_s", json_number(retention.count())},
          {"classification", name_of(snapshot->classification)},
          {"settings", snapshot->settings.to_json()}};
}

SnapshotFiles SnapshotFiles::load(int folder) {
  SnapshotFiles files;
  for (const std::string& file : list_folder(folder).value_or(std::vector<std::string>())) {
    if (const auto loaded = load_snapshot_file(folder, file, files); !loaded) {
      log::warning("snapshots/" + file + " in the state folder is left out: " + loaded.error().message);
    }
  }
  for (auto& [id, record] : files.records) record.bytes = measure_disk(folder, id).value_or(0);
  std::erase_if(files.ids, [&](const auto& name) {
    return !files.records.contains(name.second) || files.records.at(name.second).is_hidden;
  });
  return files;
}

Result<> write_snapshot_promise(int folder, const SnapshotRecord& record, const std::string& name) {
  Json json = stored_form(record);
  json["name"] = name;
  return write_record_file(folder, record.snapshot->id + ".promise", json, false);
}

Result<> sync_snapshot_promise(int folder, const std::string& id) {
  return sync_record_file(folder, id + ".promise");
}

Result<> remove_snapshot_promise(int folder, const std::string& id) {
  return remove_files(folder, id, {".promise", wire::kLiveDiskSuffix, wire::kUncheckedDiskSuffix});
}

Result<> write_snapshot(int folder, const SnapshotRecord& record, const std::string& name) {
  const std::string& id = record.snapshot->id;
  TRY(write_record_file(folder, id + ".json", stored_form(record)));
  if (!name.empty()) TRY(write_snapshot_name(folder, {record.owner.id(), name}, id));
  return remove_snapshot_promise(folder, id);
}

Result<> hide_snapshot(int folder, const std::string& id) {
  TRY(check(::renameat(folder, (id + ".json").c_str(), folder, (id + ".hidden").c_str()), "delete", id));
  TRY(check(::fsync(folder), "sync the folder of", id));
  return {};
}

Result<> remove_snapshot(int folder, const std::string& id) {
  TRY(remove_snapshot_promise(folder, id));
  return remove_files(folder, id, {".json", ".hidden", ".json.draft", wire::kDiskSuffix});
}

Result<> write_snapshot_name(int folder, const SnapshotName& name, const std::string& id) {
  const Caller owner{.uid = name.first.uid, .name = name.first.name};
  return write_record_file(folder, file_of(name),
                           {{"caller", owner.to_json()}, {"name", name.second}, {"snapshot", id}});
}

Result<> forget_snapshot_name(int folder, const SnapshotName& name, const std::string& id) {
  if (!read_file(file_of(name), folder).value_or("").contains(id)) return {};
  TRY(check(::unlinkat(folder, file_of(name).c_str(), 0), "remove a name of", id));
  return {};
}

}  // namespace sandboxd
