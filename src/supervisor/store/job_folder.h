#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "base/codec/json.h"
#include "base/signing/sealing.h"
#include "contract/caller.h"

namespace sandboxd {

// The `key` in the record of a job whose key is gone with its daemon.
inline constexpr std::string_view kPassingKey = "memory";

// What a later daemon needs to give a submitted job a result. It has nothing of the job's content.
struct Submission {
  Caller caller;
  Moment accepted;
  std::chrono::duration<double> retention{};
  std::string key_id;  // of the key that its request is encrypted with, if any
  std::map<std::string, std::string> labels;
  Json contract;  // as it was accepted

  [[nodiscard]] bool is_regulated() const;
};

using ArtifactSizes = std::map<std::string, std::uint64_t>;  // by the hash of the path

// The record of a job that has a result.
struct StoredJob {
  CallerId caller;
  std::chrono::sys_time<std::chrono::milliseconds> expires;
  std::uint64_t bytes = 0;
  Json summary;        // its entry in job.list
  std::string key_id;  // of the key that its files are encrypted with, if any
  // Of a regulated job, which is removed once its caller has had all these: the hashes of artifacts' paths,
  // and "" for the result.
  std::set<std::string> undelivered;
  std::shared_ptr<const ArtifactSizes> sizes;  // null in the records of the first release
};

// What is still in memory when a job has ended.
struct Unsaved {
  std::string result;
  std::map<std::string, std::string> artifacts;  // by the hash of the path
};

// One job's folder in the store. Its files come in this order:
//
//   request.json      a submitted job's content, only while it waits to run
//   submission.json   until the job has a record that a later daemon can use
//   (artifacts)       each named for the SHA-256 of its path
//   result.json
//   record.json       without which the job counts as unfinished
//
// These block, so they belong on a worker thread.
class JobFolder {
 public:
  struct Piece {
    std::string bytes;
    std::uint64_t size = 0;  // of the whole artifact
  };

  JobFolder(int store, std::string id, std::shared_ptr<const StoreKey> key = nullptr)
      : store_(store), id_(std::move(id)), key_(std::move(key)) {}
  // Artifacts that are read must have these sizes.
  void expect(std::shared_ptr<const ArtifactSizes> sizes) { sizes_ = std::move(sizes); }
  // It is read from memory, and written by commit().
  void hold(std::shared_ptr<const Unsaved> unsaved) { unsaved_ = std::move(unsaved); }

  // Both are on the disk when this returns. A job that is about to start has an empty `request`.
  Result<> submit(const Submission& submission, std::string_view request) const;
  Result<Submission> read_submission() const;
  Result<std::string> read_request() const;
  // Whether a later daemon could run it.
  [[nodiscard]] bool is_waiting() const;
  // None can once this has returned, even after a power failure.
  Result<> remove_request() const;

  Result<SealedFile> create_artifact(const std::string& path) const;
  Result<> commit(const StoredJob& job) const;
  Result<StoredJob> read_record() const;
  Result<std::string> read_result() const;
  Checked<Piece> read_artifact(const std::string& path, std::uint64_t offset, std::size_t length) const;

  // Leaves only the submission.
  void remove_outputs() const;
  void remove() const;

 private:
  [[nodiscard]] std::string path_of(const std::string& name) const { return id_ + "/" + name; }
  [[nodiscard]] bool has(const std::string& name) const;
  void unlink(const std::string& name) const;
  Result<SealedFile> create(const std::string& name) const;
  Result<SealedFile> open(const std::string& name) const;
  Result<> write(const std::string& name, std::string_view bytes) const;
  Result<Json> read_json(const std::string& name) const;
  Result<> publish(const std::string& name, const Json& json, bool syncs) const;
  Result<> sync_files() const;
  Result<> write_result(const StoredJob& job) const;
  Result<Piece> read_piece(const std::string& name, std::uint64_t offset, std::size_t length) const;

  int store_;
  std::string id_;
  std::shared_ptr<const StoreKey> key_;
  std::shared_ptr<const ArtifactSizes> sizes_;
  std::shared_ptr<const Unsaved> unsaved_;
};

}  // namespace sandboxd
