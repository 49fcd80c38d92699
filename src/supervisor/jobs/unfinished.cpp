#include "supervisor/jobs/unfinished.h"

#include "base/sys/files.h"
#include "contract/envelope.h"
#include "supervisor/jobs/caller_task.h"

namespace sandboxd {

Checked<ReadBack> read_back(const Unfinished& left, const Store& store, const Keyring& keys) {
  const auto text = TRY(store.folder_under_key(left.id, left.submission.key_id)).read_request();
  if (!text) return refuse(Cause::storage_failed, "read its request: " + text.error().message);
  const auto json = parse_json(*text);
  if (!json) {
    return refuse(Cause::storage_failed, "read its request: the stored copy has been changed or cut");
  }
  const Field params(*json, "its request");
  if (params["envelope"]) return ReadBack{TRY(open_envelope(params["envelope"].json(), keys)), text->size()};
  if (!params["job"]) return params["job"].must_be("an object");
  return ReadBack{TRY(parse_job(params["job"].json())), text->size()};
}

Ending ending_of_lost(const Unfinished& left, bool had_request) {
  if (had_request) {
    return Ending::fault(
        Cause::daemon_lost,
        "the daemon restarted, and its audit log does not have the job as waiting, so it is not run");
  }
  if (left.had_result) {
    return Ending::fault(
        Cause::store_key_missing,
        "the daemon restarted, and without store_keys it keeps neither a regulated job nor its "
        "result; the audit log says whether it ran");
  }
  return Ending::fault(
      Cause::daemon_lost,
      "the daemon ended before it had stored a result; the job may have run, so it is not run "
      "again");
}

Ending ending_of_refused(const Refusal& refusal) {
  switch (refusal.cause) {
    case Cause::deadline:
      return {Status::timeout, Cause::deadline, "reached its deadline before it could start"};
    case Cause::image_blocked:
      return Ending::cancelled(Cause::image_blocked, "because an admin blocked its image");
    case Cause::signature_not_trusted:
      return Ending::cancelled(Cause::key_revoked, "because the key that signed it is no longer trusted");
    default: return Ending::fault(refusal.cause, "after a restart, " + refusal.message);
  }
}

void store_result_of(const Unfinished& left, const Outcome& outcome, Store& store) {
  const Submission& submission = left.submission;
  // Its policy may be gone, so the result has the contract that it was accepted with.
  const Plan plan{
      .job = {.policy = submission.contract["policy"].get<std::string>(), .labels = submission.labels},
      .policy = std::make_shared<ActivePolicy>()};
  Json result = Json::parse(result_text(left.id, plan, outcome));
  result["contract"] = submission.contract;
  const auto unsaved = std::make_shared<Unsaved>(Unsaved{.result = to_text(result)});

  StoredJob stored = record_of(summary_of(left.id, submission.caller, submission.accepted, plan.job),
                               submission.caller.id(), submission.retention, outcome.ending.status);
  stored.bytes += unsaved->result.size();
  // The result has nothing of the job's content, so it needs no key that would end with this daemon.
  const auto key = store.key_for_new(false);
  stored.key_id = store.id_of(key);
  if (submission.is_regulated()) stored.undelivered.emplace();
  JobFolder folder = store.folder_of(left.id, key);
  folder.remove_outputs();  // some may have been waiting for approval
  folder.hold(unsaved);
  store.add_unsaved(left.id, std::move(stored), std::move(folder));
}

}  // namespace sandboxd
