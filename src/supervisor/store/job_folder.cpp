#include "supervisor/store/job_folder.h"

#include "base/codec/crypto.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "contract/classification.h"

namespace sandboxd {
namespace {

constexpr const char* kRequestFile = "request.json";
constexpr const char* kSubmissionFile = "submission.json";
constexpr const char* kResultFile = "result.json";
constexpr const char* kRecordFile = "record.json";
constexpr const char* kDraftFile = "draft";

Json submission_json(const Submission& submission) {
  Json json{{"v", 1},
            {"caller", submission.caller.to_json()},
            {"accepted", timestamp(submission.accepted)},
            {"retain_s", json_number(submission.retention.count())},
            {"labels", submission.labels},
            {"contract", submission.contract}};
  json["caller"]["groups"] = submission.caller.groups;
  if (!submission.key_id.empty()) json["key"] = submission.key_id;
  return json;
}

Checked<Submission> parse_submission(const Json& json) {
  const Field root(json, "the submission");
  TRY(root["v"].whole(1, 1));
  Submission submission;
  submission.caller = TRY(Caller::parse(root["caller"]));
  submission.accepted = TRY(root["accepted"].moment());
  submission.retention = std::chrono::duration<double>(TRY(root["retain_s"].number(0, 1e9)));
  if (root["key"]) submission.key_id = TRY(root["key"].text());
  for (const Field& label : TRY(root["labels"].members())) submission.labels[label.key()] = TRY(label.text());
  TRY(root["contract"]["policy"].text());
  submission.contract = root["contract"].json();
  return submission;
}

Json record_json(const StoredJob& job) {
  Json record{{"v", job.key_id.empty() ? 1 : 2},
              {"caller", job.caller.uid},
              {"expires_unix_ms", job.expires.time_since_epoch().count()},
              {"bytes", job.bytes},
              {"summary", job.summary}};
  if (!job.caller.name.empty()) record["caller_name"] = job.caller.name;
  if (!job.key_id.empty()) record["key"] = job.key_id;
  if (!job.undelivered.empty()) record["undelivered"] = job.undelivered;
  if (!job.sizes) return record;
  Json& artifacts = record["artifacts"] = Json::array();
  for (const auto& [name, size] : *job.sizes) artifacts.push_back({{"name", name}, {"size", size}});
  return record;
}

Checked<StoredJob> parse_record(const Json& json) {
  const Field record(json, "the record");
  StoredJob job{.summary = json.value("summary", Json::object())};
  job.caller.uid = static_cast<uid_t>(TRY(record["caller"].whole(0, UINT32_MAX)));
  if (record["caller_name"]) job.caller.name = TRY(record["caller_name"].text());
  job.expires += std::chrono::milliseconds(TRY(record["expires_unix_ms"].whole(0, 1e15)));
  job.bytes = TRY(record["bytes"].whole(0, 1e15));
  if (TRY(record["v"].whole(1, 2)) == 2) job.key_id = TRY(record["key"].text());
  for (std::string& part : TRY(record["undelivered"].texts())) job.undelivered.insert(std::move(part));
  if (!record["artifacts"]) return job;
  ArtifactSizes sizes;
  for (const Field& artifact : TRY(record["artifacts"].items())) {
    const std::string name = TRY(artifact["name"].text());
    sizes[name] = TRY(artifact["size"].whole(0, 1e15));
  }
  job.sizes = std::make_shared<ArtifactSizes>(std::move(sizes));
  return job;
}

template <class Parsed>
Result<Parsed> if_known_format(Checked<Parsed> parsed) {
  if (parsed) return std::move(*parsed);
  return fail("it is in a format that this version cannot read: " + parsed.error().message);
}

Result<> sync_entry(int folder, const std::string& name) {
  TRY(check(::fsync(TRY(open_at(folder, name, O_RDONLY)).get()), "sync", name));
  return {};
}

}  // namespace

bool Submission::is_regulated() const {
  return Field(contract, "")["classification"].text().value_or("") == name_of(Classification::regulated);
}

bool JobFolder::has(const std::string& name) const { return exists(path_of(name), store_); }

void JobFolder::unlink(const std::string& name) const { ::unlinkat(store_, path_of(name).c_str(), 0); }

Result<SealedFile> JobFolder::create(const std::string& name) const {
  if (::mkdirat(store_, id_.c_str(), 0700) != 0 && errno != EEXIST) return fail_errno("make folder", id_);
  const std::string path = path_of(name);
  return SealedFile(TRY(open_at(store_, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600)), path, key_);
}

Result<SealedFile> JobFolder::open(const std::string& name) const {
  const std::string path = path_of(name);
  return SealedFile(TRY(open_at(store_, path, O_RDONLY)), path, key_);
}

Result<> JobFolder::write(const std::string& name, std::string_view bytes) const {
  SealedFile file = TRY(create(name));
  TRY(file.write(bytes));
  return file.finish();
}

// Fails with ENOENT if it is absent, and with EBADMSG if it is damaged.
Result<Json> JobFolder::read_json(const std::string& name) const {
  auto json = parse_json(TRY(read_file(path_of(name), store_)));
  if (json && json->is_object()) return json;
  return std::unexpected(Error{"its " + name + " has been changed or cut", EBADMSG});
}

// It is whole or absent. With `syncs`, so is all that was written before it, after a power failure too.
Result<> JobFolder::publish(const std::string& name, const Json& json, bool syncs) const {
  TRY(JobFolder(store_, id_).write(kDraftFile, to_text(json)));
  if (syncs) TRY(sync_files());
  TRY(check(::renameat(store_, path_of(kDraftFile).c_str(), store_, path_of(name).c_str()), "rename", name));
  return syncs ? sync_entry(store_, id_) : Result<>{};
}

Result<> JobFolder::sync_files() const {
  constexpr std::size_t kMaxOneByOne = 64;
  const Fd folder = TRY(open_folder(id_, store_));
  const std::vector<std::string> names = TRY(list_folder(folder.get()));
  if (names.size() > kMaxOneByOne) {
    TRY(check(::syncfs(folder.get()), "sync", id_));
    return {};
  }
  for (const std::string& name : names) {
    if (name != kSubmissionFile) TRY(sync_entry(folder.get(), name));
  }
  return {};
}

Result<> JobFolder::submit(const Submission& submission, std::string_view request) const {
  const auto write_both = [&]() -> Result<> {
    if (!request.empty()) TRY(write(kRequestFile, request));
    TRY(publish(kSubmissionFile, submission_json(submission), true));
    return sync_entry(store_, ".");
  };
  Result<> written = write_both();
  if (!written) remove();
  return written;
}

Result<Submission> JobFolder::read_submission() const {
  return if_known_format(parse_submission(TRY(read_json(kSubmissionFile))));
}

Result<std::string> JobFolder::read_request() const { return TRY(open(kRequestFile)).read(0, UINT64_MAX); }

bool JobFolder::is_waiting() const { return has(kRequestFile) && !has(kRecordFile) && read_submission(); }

Result<> JobFolder::remove_request() const {
  if (::unlinkat(store_, path_of(kRequestFile).c_str(), 0) == 0) return sync_entry(store_, id_);
  return errno == ENOENT ? Result<>{} : fail_errno("remove the request of", id_);
}

Result<SealedFile> JobFolder::create_artifact(const std::string& path) const { return create(sha256(path)); }

Result<> JobFolder::write_result(const StoredJob& job) const {
  TRY(remove_request());
  for (const auto& [name, content] : unsaved_->artifacts) TRY(write(name, content));
  TRY(write(kResultFile, unsaved_->result));
  return publish(kRecordFile, record_json(job), has(kSubmissionFile));
}

Result<> JobFolder::commit(const StoredJob& job) const {
  Result<> written = write_result(job);
  if (written && job.key_id != kPassingKey) unlink(kSubmissionFile);
  if (written) return {};
  // On a full disk, the audit log needs whatever room there is.
  for (const char* name : {kRecordFile, kDraftFile, kResultFile}) unlink(name);
  for (const auto& [name, content] : unsaved_->artifacts) unlink(name);
  return written;
}

Result<StoredJob> JobFolder::read_record() const {
  return if_known_format(parse_record(TRY(read_json(kRecordFile))));
}

Result<std::string> JobFolder::read_result() const {
  if (unsaved_) return unsaved_->result;
  std::string result = TRY(TRY(open(kResultFile)).read(0, UINT64_MAX));
  if (!Json::accept(result)) return fail("the stored copy has been changed or cut");
  return result;
}

Result<JobFolder::Piece> JobFolder::read_piece(const std::string& name, std::uint64_t offset,
                                               std::size_t length) const {
  if (unsaved_ && unsaved_->artifacts.contains(name)) {
    const std::string& content = unsaved_->artifacts.at(name);
    return Piece{content.substr(std::min(offset, content.size()), length), content.size()};
  }
  const SealedFile file = TRY(open(name));
  const std::uint64_t size = TRY(file.size());
  if (sizes_ && size != sizes_->at(name)) {
    return fail("the stored copy has been changed or cut: it has " + std::to_string(size) + " bytes, not " +
                std::to_string(sizes_->at(name)));
  }
  return Piece{TRY(file.read(offset, length)), size};
}

Checked<JobFolder::Piece> JobFolder::read_artifact(const std::string& path, std::uint64_t offset,
                                                   std::size_t length) const {
  const std::string name = sha256(path);
  if (sizes_ ? !sizes_->contains(name) : !has(name)) {
    return refuse(Cause::no_such_artifact, id_ + " has no artifact " + in_quotes(path), "/path");
  }
  auto piece = read_piece(name, offset, length);
  if (piece) return std::move(*piece);
  return refuse(Cause::storage_failed,
                "read the artifact " + in_quotes(path) + " of " + id_ + ": " + piece.error().message);
}

void JobFolder::remove_outputs() const {
  const auto folder = open_folder(id_, store_);
  if (!folder) return;
  unlink(kRecordFile);  // first, so that what a crash leaves counts as unfinished
  for (const std::string& name : list_folder(folder->get()).value_or(std::vector<std::string>{})) {
    if (name != kSubmissionFile) unlink(name);
  }
  if (has(kSubmissionFile)) return;
  log::if_failed(check(::unlinkat(store_, id_.c_str(), AT_REMOVEDIR), "remove the stored job", id_));
}

void JobFolder::remove() const {
  unlink(kSubmissionFile);
  remove_outputs();
}

}  // namespace sandboxd
