#include "supervisor/store/record_files.h"

#include "base/sys/files.h"
#include "wire/mounter.h"

namespace sandboxd {

Result<> write_record_file(int folder, const std::string& name, const Json& content, bool syncs) {
  Json json{{"v", 1}};
  json.update(content);
  const std::string draft = name + ".draft";
  const Fd file = TRY(open_at(folder, draft, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  TRY(write_all(file.get(), to_text(json)));
  if (syncs) TRY(check(::fsync(file.get()), "sync", draft));
  TRY(check(::renameat(folder, draft.c_str(), folder, name.c_str()), "rename", draft));
  if (syncs) TRY(check(::fsync(folder), "sync the folder of", name));
  return {};
}

Result<> sync_record_file(int folder, const std::string& name) {
  TRY(check(::fsync(TRY(open_at(folder, name, O_RDONLY)).get()), "sync", name));
  TRY(check(::fsync(folder), "sync the folder of", name));
  return {};
}

bool is_empty_file(int folder, const std::string& name) {
  struct stat status {};
  return ::fstatat(folder, name.c_str(), &status, 0) == 0 && status.st_size == 0;
}

Checked<Json> read_record_file(int folder, const std::string& name) {
  const auto json = parse_json(read_file(name, folder).value_or(""));
  if (!json) return refuse(Cause::storage_failed, "it is not valid JSON");
  TRY(Field(*json, "it")["v"].whole(1, 1));
  return *json;
}

Result<std::uint64_t> measure_disk(int folder, const std::string& id) {
  struct stat status {};
  TRY(check(::fstatat(folder, (id + wire::kDiskSuffix).c_str(), &status, 0), "find its disk"));
  return static_cast<std::uint64_t>(status.st_blocks) * 512;
}

Result<> remove_files(int folder, const std::string& id, std::initializer_list<const char*> suffixes) {
  for (const char* suffix : suffixes) {
    if (::unlinkat(folder, (id + suffix).c_str(), 0) != 0 && errno != ENOENT) return fail_errno("remove", id);
  }
  return {};
}

}  // namespace sandboxd
