#include "supervisor/api/job_api.h"

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "contract/envelope.h"

namespace sandboxd {

std::vector<Method> JobApi::methods() {
  const auto by = [this](auto member) { return std::bind_front(member, this); };
  return {
      {"job.run", by(&JobApi::run_job), {"job", "envelope", "stream"}},
      {"job.submit", by(&JobApi::submit_job), {"job", "envelope"}},
      {"job.check", by(&JobApi::check_job), {"job", "envelope", "explain"}},
      {"job.write", by(&JobApi::write_to_job), {"id", "path", "offset", "content", "eof"}},
      {"job.wait", by(&JobApi::wait_for_job), {"id", "keep"}},
      {"job.cancel", by(&JobApi::cancel_job), {"id"}},
      {"job.delete", by(&JobApi::delete_job), {"id"}},
      {"job.list", by(&JobApi::list_jobs), {"after", "limit"}},
      {"artifact.read", by(&JobApi::read_artifact), {"id", "path", "offset", "length", "raw", "keep"}},
  };
}

Checked<> JobApi::with_job(const Asked& asked, std::move_only_function<void(Checked<Job>)> take) const {
  const Field envelope = asked.params["envelope"];
  if (!envelope) {
    take(std::move(*TRY(asked.job())));
    return {};
  }
  if (asked.request.job) return envelope.wrong("cannot go together with job; give one of the two");
  const std::shared_ptr<const Keyring> keys = catalog_.keys;
  const bool is_heavy = !is_light_envelope(envelope.json(), *keys);
  // The connection reads on meanwhile, so what waits to be checked is bounded here.
  const Field payload = envelope["payload"];
  const std::size_t bytes =
      payload && payload.json().is_string() ? payload.json().get_ref<const std::string&>().size() : 0;
  Reservation held =
      is_heavy ? TRY(jobs_.context().admission.hold_bytes(asked.call->caller().id(), bytes + (256 * kKiB)))
               : Reservation();
  loop_.offload_if(
      is_heavy, asked.call->caller().worker_key(),
      [keys, json = std::move(asked.request.params["envelope"])] { return open_envelope(json, *keys); },
      [held = std::move(held), take = std::move(take)](Checked<Job> job) mutable { take(std::move(job)); });
  return {};
}

Checked<> JobApi::run_job(const Asked& asked) {
  const auto delivery = TRY(asked.params["stream"].flag(false)) ? Delivery::stream : Delivery::answer;
  return with_job(asked, [this, call = asked.call, delivery](Checked<Job> job) {
    // One who left while the signature was checked can no longer be heard to leave.
    if (!job || job->signed_by.empty() || !call->is_abandoned()) {
      intake_.run_job(call, std::move(job), delivery);
    }
  });
}

Checked<> JobApi::submit_job(const Asked& asked) {
  return with_job(
      asked, [this, call = asked.call, request = std::move(asked.request.submitted)](
                 Checked<Job> job) mutable { intake_.submit_job(call, std::move(job), std::move(request)); });
}

Checked<> JobApi::check_job(const Asked& asked) {
  const bool explains = TRY(asked.params["explain"].flag(false));
  return with_job(asked, [this, call = asked.call, explains](Checked<Job> job) {
    intake_.check_job(call, std::move(job), explains);
  });
}

std::shared_ptr<CallerTask> JobApi::find_unfinished(const Caller& caller, const std::string& id) const {
  auto task = jobs_.find<CallerTask>(id);
  return task && catalog_.may_see(caller, task->caller().id()) ? task : nullptr;
}

Checked<> JobApi::write_to_job(const Asked& asked) {
  const std::string id = TRY(asked.params["id"].text());
  if (id.starts_with("session_") && id.contains('.')) return sessions_.write_to_process(asked);
  TRY(asked.params["offset"].whole(0, kMaxOffset));  // a process may be written to without one
  UploadPiece piece = TRY(asked.upload_piece());
  if (asked.params["path"]) piece.path = TRY(asked.params["path"].text());
  const auto task = jobs_.find<CallerTask>(id);
  // Not by an admin: the audit log says whose job it is.
  if (!task || task->caller().id() != asked.call->caller().id()) {
    return refuse(Cause::no_such_job, "this caller has no unfinished job " + in_quotes(id), "/id");
  }
  return task->write(std::move(piece));
}

// Another caller's job looks like one that does not exist.
Checked<> JobApi::find_stored(const Caller& caller, const std::string& id) const {
  const auto found = store_.jobs().find(id);
  if (found == store_.jobs().end() || !catalog_.may_see(caller, found->second.caller)) {
    return refuse(Cause::no_such_job,
                  "there is no job " + in_quotes(id) +
                      "; a result is stored only if its job was submitted, has large artifacts or falls "
                      "under the policy's keep_results, and only for the policy's retain_s",
                  "/id");
  }
  return audited(audit_.catch_up());
}

// A job that was deleted or expired while it was being read is no fault of the store.
Refusal JobApi::unless_removed(const std::string& id, Refusal failure) const {
  if (store_.jobs().contains(id) || jobs_.all().contains(id)) return failure;
  return {Cause::no_such_job, "the job " + in_quotes(id) + " has just been removed", "/id"};
}

Checked<> JobApi::answer_from_store(const std::shared_ptr<Call>& call, const std::string& id,
                                    bool keeps) const {
  TRY(find_stored(call->caller(), id));
  const JobFolder folder = TRY(store_.folder_to_read(id));
  loop_.offload(
      call->caller().worker_key(), [folder] { return folder.read_result(); },
      [this, call, id, keeps](Result<std::string> result) {
        if (result) {
          call->answer_text(std::move(*result));
          if (!keeps) note_when_delivered(store_, call, id, "");
          return;
        }
        call->refuse(unless_removed(
            id, {Cause::storage_failed, "read the result of " + id + ": " + result.error().message}));
      });
  return {};
}

Checked<> JobApi::wait_for_job(const Asked& asked) {
  const std::string id = TRY(asked.params["id"].text());
  const bool keeps = TRY(asked.params["keep"].flag(false));
  const auto task = find_unfinished(asked.call->caller(), id);
  if (!task) return answer_from_store(asked.call, id, keeps);
  task->add_waiter(asked.call, keeps);
  return {};
}

Checked<> JobApi::cancel_job(const Asked& asked) {
  const std::string id = TRY(asked.params["id"].text());
  const auto task = find_unfinished(asked.call->caller(), id);
  if (!task) return answer_from_store(asked.call, id, false);
  task->add_waiter(asked.call);
  task->stop(task->caller().id() == asked.call->caller().id()
                 ? Ending::cancelled(Cause::cancelled_by_caller, "by its caller")
                 : Ending::cancelled(Cause::cancelled_by_admin, "by an admin"));
  return {};
}

Checked<> JobApi::delete_job(const Asked& asked) {
  const std::string id = TRY(asked.params["id"].text());
  const Caller& caller = asked.call->caller();
  if (const auto task = find_unfinished(caller, id)) {
    task->discard(Ending::cancelled(Cause::deleted, "and deleted"));
  } else {
    const auto stored = store_.jobs().find(id);
    // Also while the audit log fails, since this may be what frees its disk.
    if (stored == store_.jobs().end() || !catalog_.may_see(caller, stored->second.caller)) {
      TRY(find_stored(caller, id));
    }
    store_.remove(id);
  }
  audit_.record({"job.deleted", id, caller.to_json()});
  asked.call->answer({{"id", id}});
  return {};
}

Checked<> JobApi::list_jobs(const Asked& asked) {
  const std::string after = asked.params["after"] ? TRY(asked.params["after"].text()) : "";
  const std::size_t limit = TRY(asked.params["limit"].whole(1, 1000, 1000));
  const Caller& caller = asked.call->caller();
  std::map<std::string, Json> found;
  for (auto next = jobs_.all().upper_bound(after); next != jobs_.all().end() && found.size() <= limit;
       ++next) {
    if (const auto task = find_unfinished(caller, next->first)) found[next->first] = task->summary();
  }
  const auto& stored = store_.jobs();
  std::size_t stored_count = 0;
  for (auto next = stored.upper_bound(after); next != stored.end() && stored_count <= limit; ++next) {
    if (!catalog_.may_see(caller, next->second.caller)) continue;
    found[next->first] = next->second.summary;
    ++stored_count;
  }
  Json jobs = Json::array();
  for (auto& [id, summary] : found) {
    if (jobs.size() < limit) jobs.push_back(std::move(summary));
  }
  asked.call->answer({{"jobs", std::move(jobs)}, {"more", found.size() > limit}});
  return {};
}

Checked<JobFolder> JobApi::find_artifacts(const Caller& caller, const std::string& id) const {
  if (auto folder = approvals_.folder_to_review(caller, id)) return std::move(*folder);
  TRY(find_stored(caller, id));
  return store_.folder_to_read(id);
}

Checked<> JobApi::read_artifact(const Asked& asked) {
  const std::string id = TRY(asked.params["id"].text());
  const std::string path = TRY(asked.params["path"].text());
  const std::uint64_t offset = TRY(asked.params["offset"].whole(0, kMaxOffset, 0));
  const std::size_t length =
      std::min(TRY(asked.params["length"].whole(0, kMaxOffset, kMaxPieceBytes)), kMaxPieceBytes);
  const bool is_raw = TRY(asked.params["raw"].flag(false));
  const bool keeps = TRY(asked.params["keep"].flag(false));
  const JobFolder folder = TRY(find_artifacts(asked.call->caller(), id));
  using Answer = std::pair<TextAndRaw, bool>;  // and whether it is the end
  loop_.offload(
      asked.call->caller().worker_key(),
      [folder, path, offset, length, is_raw]() -> Checked<Answer> {
        JobFolder::Piece piece = TRY(folder.read_artifact(path, offset, length));
        const bool is_end = offset + piece.bytes.size() == piece.size;
        return Answer{piece_answer(std::move(piece.bytes), offset, piece.size, is_raw), is_end};
      },
      [this, call = asked.call, id, path, keeps](Checked<Answer> answer) {
        if (!answer) return call->refuse(unless_removed(id, answer.error()));
        call->answer_raw(std::move(answer->first.text), std::move(answer->first.raw));
        if (answer->second && !keeps) note_when_delivered(store_, call, id, sha256(path));
      });
  return {};
}

}  // namespace sandboxd
