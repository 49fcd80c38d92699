#include "supervisor/store.h"

#include "codec/crypto.h"
#include "codec/text.h"
#include "contract/field.h"
#include "loop/log.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

Checked<StoredJob> read_record(const Json& json) {
  const Field record(json, "the record");
  StoredJob job{.summary = json.value("summary", Json::object())};
  job.caller = static_cast<uid_t>(TRY(record["caller"].whole(0, UINT32_MAX)));
  job.expires += std::chrono::milliseconds(TRY(record["expires_unix_ms"].whole(0, 1e15)));
  job.bytes = TRY(record["bytes"].whole(0, 1e15));
  return job;
}

}  // namespace

Result<> JobFolder::make() const {
  if (::mkdirat(store_, id_.c_str(), 0700) != 0 && errno != EEXIST) return fail_errno("make folder", id_);
  return {};
}

Result<Fd> JobFolder::create_artifact(const std::string& path) const {
  TRY(make());
  return open_at(store_, id_ + "/" + sha256(path), O_WRONLY | O_CREAT | O_EXCL, 0600);
}

Result<> JobFolder::commit(const StoredJob& job, std::string_view result) const {
  TRY(make());
  TRY(write_file(id_ + "/result.json", result, 0600, store_));
  const Json record{{"v", 1},
                    {"caller", job.caller},
                    {"expires_unix_ms", job.expires.time_since_epoch().count()},
                    {"bytes", job.bytes},
                    {"summary", job.summary}};
  return write_file(id_ + "/record.json", to_text(record), 0600, store_);
}

Result<std::string> JobFolder::read_result() const {
  std::string result = TRY(read_file(id_ + "/result.json", store_));
  if (!Json::accept(result)) return fail("the stored result is damaged");
  return result;
}

Checked<JobFolder::Piece> JobFolder::read_artifact(const std::string& path, std::uint64_t offset,
                                                   std::size_t length) const {
  const auto file = open_at(store_, id_ + "/" + sha256(path), O_RDONLY);
  if (!file && file.error().code == ENOENT) {
    return refuse(Reason::not_found, id_ + " has no artifact " + in_quotes(path), "/path");
  }
  struct stat status {};
  if (!file || ::fstat(file->get(), &status) != 0) {
    return refuse(Reason::unavailable, "read the artifact: " + errno_text(errno));
  }
  const auto size = static_cast<std::uint64_t>(status.st_size);
  auto bytes = read_at(file->get(), offset, std::min<std::uint64_t>(length, size - std::min(size, offset)));
  if (!bytes) return refuse(Reason::unavailable, "read the artifact: " + bytes.error().message);
  return Piece{std::move(*bytes), size};
}

void JobFolder::remove() const {
  const auto folder = open_folder(id_, store_);
  if (!folder) return;
  ::unlinkat(folder->get(), "record.json", 0);  // first, so that what a crash leaves counts as unfinished
  for (const std::string& name : list_folder(folder->get()).value_or(std::vector<std::string>{})) {
    ::unlinkat(folder->get(), name.c_str(), 0);
  }
  log::if_failed(check(::unlinkat(store_, id_.c_str(), AT_REMOVEDIR), "remove the stored job", id_));
}

Store::Store(EventLoop& loop, Fd folder) : loop_(loop), folder_(std::move(folder)), timer_(loop) {
  const auto names = list_folder(folder_.get());
  log::if_failed(names);
  for (const std::string& name : names.value_or(std::vector<std::string>{})) {
    if (name.starts_with("job_") || name.starts_with("session_")) take_up(name);
  }
}

void Store::take_up(const std::string& id) {
  const auto text = read_file(id + "/record.json", folder_.get());
  if (!text && text.error().code != ENOENT) return log::warning(text.error().message);
  const auto record = parse_json(text.value_or(""));
  if (!record || !record->is_object()) return folder_of(id).remove();
  auto job = read_record(*record);
  if (record->value("v", Json()) != 1 || !job) {
    return log::warning("the stored job " + id + " is in a format that this version cannot read");
  }
  add(id, std::move(*job));
}

void Store::add(const std::string& id, StoredJob job) {
  bytes_ += job.bytes;
  bytes_of_[job.caller] += job.bytes;
  const auto place = by_expiry_.emplace(job.expires, id).first;
  jobs_[id] = std::move(job);
  if (place == by_expiry_.begin()) expire();
}

void Store::remove(const std::string& id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  loop_.offload(
      EventLoop::kStoreWork,
      [folder = folder_of(id)] {
        folder.remove();
        return true;
      },
      [](bool) {});
  bytes_ -= found->second.bytes;
  bytes_of_[found->second.caller] -= found->second.bytes;
  by_expiry_.erase({found->second.expires, id});
  jobs_.erase(found);
}

void Store::expire() {
  const auto now = std::chrono::system_clock::now();
  while (!by_expiry_.empty() && by_expiry_.begin()->first <= now) {
    remove(std::string(by_expiry_.begin()->second));
  }
  if (!by_expiry_.empty()) timer_.after(by_expiry_.begin()->first - now, [this] { expire(); });
}

}  // namespace sandboxd
