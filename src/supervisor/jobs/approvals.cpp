#include "supervisor/jobs/approvals.h"

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "contract/description.h"
#include "supervisor/call/call.h"

namespace sandboxd {
namespace {

Ending denial(Cause cause, const std::string& why) {
  return Ending::refused(Status::cancelled, {cause, "the job needs approval, and " + why}, "because " + why);
}

}  // namespace

Checked<> Approvals::check_room(const Demand& demand) const {
  const auto is_alike = [&](const auto& other) {
    return other.second->task->caller().id() == demand.caller &&
           other.second->task->demand().policy == demand.policy;
  };
  const std::size_t max_waiting = std::max<std::size_t>(demand.max_queued, 1);
  if (std::cmp_less(std::ranges::count_if(waiting_, is_alike), max_waiting)) return {};
  return refuse(Cause::per_caller, "this caller has " + std::to_string(max_waiting) +
                                       " jobs waiting for approval, which is the policy's per_caller.queued");
}

Checked<Reservation> Approvals::ask(Request request) {
  const std::shared_ptr<const Task> task = request.task;
  const std::shared_ptr<const Outcome> outputs = request.outputs;
  // It is in neither the queue nor the store, whose bounds would hold it. Its subject is a second copy.
  const std::uint64_t bytes = task->demand().queued_bytes + (outputs ? outputs->written_bytes() : 0);
  Reservation held =
      TRY(admission_.hold_bytes(task->caller().id(), bytes + std::min(bytes, 64 * kMiB) + (64 * kKiB)));
  const auto waiting = std::make_shared<Waiting>(Waiting{std::move(request), std::move(held), Timer(loop_)});
  waiting_[task->id()] = waiting;

  // The task stays with the callback, on the loop, until the worker is done with it.
  loop_.offload(
      task->caller().worker_key(),
      [&of = *task, outputs] {
        Subject subject;
        const std::string result =
            outputs ? result_text(of.id(), of.plan(), *outputs, &subject.shown_stream_bytes) : "";
        subject.text = approval_subject(of.id(), of.caller(), of.plan(), result);
        subject.sha256 = sha256(subject.text);
        return subject;
      },
      [this, task, weak = std::weak_ptr(waiting)](Subject subject) {
        const auto still_waiting = weak.lock();
        if (!still_waiting) return;
        still_waiting->subject = std::move(subject);
        publish(*still_waiting);
      });
  return Reservation([this, id = task->id()] { waiting_.erase(id); });
}

void Approvals::publish(Waiting& request) {
  const Task& task = *request.task;
  const double patience_s = catalog_.config.approval_time.count();
  const Json asks = request.outputs ? Json::array({"outputs"}) : Json(task.plan().to_approve);
  request.summary = {
      {"id", task.id()},
      {"caller", task.caller().to_json()},
      {"policy", task.plan().job.policy},
      {"asks", asks},
      {"sha256", request.subject.sha256},
      {"expires", timestamp(moment_now() + std::chrono::floor<Moment::duration>(from_seconds(patience_s)))}};
  Json facts{{"asks", asks}};
  if (request.outputs) facts["ended"] = name_of(request.outputs->ending.status);
  audit_.record({"approval.requested", task.id(), task.caller().to_json(), std::move(facts)});
  request.published(asks);
  request.expiry.after(from_seconds(patience_s),
                       [this, id = task.id(), caller = task.caller().to_json(), patience_s] {
                         audit_.record({"approval.expired", id, caller});
                         settle(id, denial(Cause::approval_expired,
                                           "nobody approved it within " + number_text(patience_s) + " s"));
                       });
}

void Approvals::settle(const std::string& id, std::optional<Ending> denial) {
  const std::shared_ptr<Waiting> request = std::move(waiting_.extract(id).mapped());
  request->held_bytes.reset();
  request->then({std::move(denial), request->subject.shown_stream_bytes});
}

// A caller sees that its own jobs wait, but not the hash, which is of outputs that it may not have.
Json Approvals::list(const Caller& caller, const std::string& after) const {
  constexpr std::size_t kMaxListed = 1000;
  const bool is_approver = catalog_.is_approver(caller);
  Json listed = Json::array();
  for (const auto& [id, request] : std::ranges::subrange(waiting_.upper_bound(after), waiting_.end())) {
    const CallerId owner = request->task->caller().id();
    if (request->subject.text.empty() || (!is_approver && !catalog_.may_see(caller, owner))) continue;
    if (listed.size() == kMaxListed) return {{"approvals", std::move(listed)}, {"more", true}};
    listed.push_back(request->summary);
    if (!is_approver || owner.uid == caller.uid) listed.back()["sha256"] = nullptr;
  }
  return {{"approvals", std::move(listed)}, {"more", false}};
}

Checked<const Approvals::Waiting*> Approvals::find(const Caller& caller, const std::string& id) const {
  if (!catalog_.is_approver(caller)) {
    return refuse(Cause::caller_not_allowed,
                  caller.in_words() + " is not among the approvers in the daemon's configuration");
  }
  const auto found = waiting_.find(id);
  if (found == waiting_.end() || found->second->subject.text.empty()) {
    return refuse(Cause::no_such_job, "no job " + in_quotes(id) + " is waiting for approval", "/id");
  }
  // By uid alone, since a gateway could send a job under any name.
  if (found->second->task->caller().uid == caller.uid) {
    return refuse(Cause::own_job, "nobody can approve their own job", "/id");
  }
  return found->second.get();
}

Checked<std::string> Approvals::show(const Caller& caller, const std::string& id) const {
  const Waiting* request = TRY(find(caller, id));
  if (request->subject.text.size() + (16 * kKiB) > kMaxMessageBytes) {
    return refuse(Cause::message_too_large, "what waits is too large to be shown in one message; deny it");
  }
  std::string text = to_text(request->summary);
  text.back() = ',';
  return text + R"("subject":)" + request->subject.text + '}';
}

Checked<> Approvals::decide(const Caller& caller, const Field& params) {
  constexpr std::size_t kMaxReason = 256;
  const std::string id = TRY(params["id"].text());
  if (!params["allow"]) return params["allow"].must_be("true or false");
  const bool allows = TRY(params["allow"].flag(false));
  const std::string reason = params["reason"] ? TRY(params["reason"].text(kMaxReason)) : "";
  const Waiting* request = TRY(find(caller, id));
  if ((allows || params["sha256"]) && TRY(params["sha256"].sha256()) != request->subject.sha256) {
    return params["sha256"].wrong("is not that of what waits now; look at the job again");
  }
  // No job goes on without a record of who let it.
  const auto recorded = audit_.try_record({"approval.decided",
                                           id,
                                           request->task->caller().to_json(),
                                           {{"allowed", allows},
                                            {"by", caller.to_json()},
                                            {"asks", request->summary["asks"]},
                                            {"sha256", allows ? Json(request->subject.sha256) : Json()},
                                            {"reason", reason}}});
  TRY(audited(recorded));
  const std::string why =
      (caller.user.empty() ? "uid " + std::to_string(caller.uid) : printable(caller.user)) +
      (request->outputs ? " denied the release of its outputs" : " denied it") +
      (reason.empty() ? "" : ": " + in_quotes(reason));
  settle(id, allows ? std::nullopt : std::optional(denial(Cause::approval_denied, why)));
  return {};
}

std::optional<JobFolder> Approvals::folder_to_review(const Caller& caller, const std::string& id) const {
  const auto request = find(caller, id);
  if (!request || !(*request)->outputs) return std::nullopt;
  return (*request)->artifacts;
}

}  // namespace sandboxd
