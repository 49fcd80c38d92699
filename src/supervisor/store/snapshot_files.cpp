#include "supervisor/store/snapshot_files.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

Result<> replace_durably(int folder, const std::string& name, const Json& content) {
  const std::string draft = name + ".draft";
  const Fd file = TRY(open_at(folder, draft, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  TRY(write_all(file.get(), to_text(content)));
  TRY(check(::fsync(file.get()), "sync", draft));
  TRY(check(::renameat(folder, draft.c_str(), folder, name.c_str()), "rename", draft));
  TRY(check(::fsync(folder), "sync the folder of", name));
  return {};
}

std::string file_of(const SnapshotName& name) {
  return sha256(std::to_string(name.first) + "/" + name.second) + ".name";
}

Checked<Json> read_stored(int folder, const std::string& name) {
  const auto json = parse_json(read_file(name, folder).value_or(""));
  if (!json) return refuse(Cause::storage_failed, "it is not valid JSON");
  TRY(Field(*json, "it")["v"].whole(1, 1));
  return *json;
}

// Ids sort by age, so its parent has been read.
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
  if (root["parent"]) {
    const auto parent = earlier.records.find(TRY(root["parent"].text()));
    if (parent == earlier.records.end()) return root["parent"].wrong("is missing");
    snapshot.parent = parent->second.snapshot;
  }
  record.owner.uid = static_cast<uid_t>(TRY(root["caller"]["uid"].whole(0, UINT32_MAX)));
  record.owner.user = root["caller"]["user"].text().value_or("");
  record.created = TRY(root["created"].moment());
  record.bytes = TRY(root["bytes"].whole(0, 1e15));
  record.retention = std::chrono::duration<double>(TRY(root["retain_s"].number(0, 1e9)));
  return record;
}

Checked<> load_snapshot_file(int folder, const std::filesystem::path& file, SnapshotFiles& files) {
  const std::string id = file.stem();
  if (file.extension() == ".json" || file.extension() == ".hidden") {
    SnapshotRecord record = TRY(parse_snapshot_record(TRY(read_stored(folder, file)), files));
    record.is_hidden = file.extension() == ".hidden";
    files.records[id] = std::move(record);
  } else if (file.extension() == ".name") {
    const Json json = TRY(read_stored(folder, file));
    const Field root(json, "it");
    const auto owner = static_cast<uid_t>(TRY(root["caller"]["uid"].whole(0, UINT32_MAX)));
    files.ids[{owner, TRY(root["name"].text())}] = TRY(root["snapshot"].text());
  } else if (file.extension() == ".draft" ||
             (!exists(id + ".json", folder) && !exists(id + ".hidden", folder))) {
    ::unlinkat(folder, file.c_str(), 0);
  }
  return {};
}

}  // namespace

Json SnapshotRecord::to_json() const {
  return {{"id", snapshot->id},
          {"policy", snapshot->policy},
          {"caller", owner.to_json()},
          {"image_digest", snapshot->image_digest},
          {"parent", snapshot->parent ? Json(snapshot->parent->id) : Json()},
          {"bytes", bytes},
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
  std::erase_if(files.ids, [&](const auto& name) {
    return !files.records.contains(name.second) || files.records.at(name.second).is_hidden;
  });
  return files;
}

Result<std::uint64_t> measure_snapshot(int folder, const std::string& id) {
  struct stat status {};
  TRY(check(::fstatat(folder, (id + wire::kDiskSuffix).c_str(), &status, 0), "find its disk"));
  return static_cast<std::uint64_t>(status.st_blocks) * 512;
}

Result<> write_snapshot_record(int folder, const SnapshotRecord& record) {
  Json json{{"v", 1}};
  json.update(record.to_json());
  return replace_durably(folder, record.snapshot->id + ".json", json);
}

Result<> hide_snapshot(int folder, const std::string& id) {
  TRY(check(::renameat(folder, (id + ".json").c_str(), folder, (id + ".hidden").c_str()), "delete", id));
  TRY(check(::fsync(folder), "sync the folder of", id));
  return {};
}

Result<> remove_snapshot(int folder, const std::string& id) {
  for (const char* suffix : {".json", ".hidden", wire::kDiskSuffix}) {
    if (::unlinkat(folder, (id + suffix).c_str(), 0) != 0 && errno != ENOENT) return fail_errno("remove", id);
  }
  return {};
}

Result<> write_snapshot_name(int folder, const SnapshotName& name, const std::string& id) {
  return replace_durably(
      folder, file_of(name),
      {{"v", 1}, {"caller", {{"uid", name.first}}}, {"name", name.second}, {"snapshot", id}});
}

Result<> forget_snapshot_name(int folder, const SnapshotName& name, const std::string& id) {
  if (!read_file(file_of(name), folder).value_or("").contains(id)) return {};
  TRY(check(::unlinkat(folder, file_of(name).c_str(), 0), "remove a name of", id));
  return {};
}

}  // namespace sandboxd
