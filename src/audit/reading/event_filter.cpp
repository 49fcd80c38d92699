#include "audit/reading/event_filter.h"

#include "base/codec/json.h"

namespace sandboxd {
namespace {

// A hash can be given by its first digits.
Checked<std::string> hash_start(const Field& field) {
  if (!field) return "";
  const std::string text = TRY(field.text());
  std::string digits = text.substr(text.rfind(':') + 1);
  if (digits.empty() || digits.size() > kHashDigits ||
      digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return field.wrong("must be a SHA-256 hash, or its first digits");
  }
  return digits;
}

bool agrees(const std::string& wanted, std::string_view value) { return wanted.empty() || wanted == value; }

}  // namespace

Checked<EventFilter> EventFilter::parse(const Field& field) {
  TRY(field.has_only(
      {"job", "caller", "caller_name", "status", "since", "until", "code_sha256", "image", "policy"}));
  EventFilter filter;
  if (field["job"]) filter.job_ = TRY(field["job"].text());
  if (field["policy"]) filter.policy_ = TRY(field["policy"].text());
  if (const Field caller = field["caller"]) {
    filter.caller_ =
        caller.json().is_number() ? std::to_string(TRY(caller.whole(0, UINT32_MAX))) : TRY(caller.text());
  }
  if (field["caller_name"]) filter.caller_name_ = TRY(field["caller_name"].text());
  filter.status_ =
      TRY(field["status"].one_of({"ok", "error", "signaled", "timeout", "cpu_limit", "memory_limit",
                                  "cancelled", "sandbox_error", "refused", "lost"},
                                 ""));
  // The log's own form, which sorts as text.
  if (field["since"]) filter.since_ = timestamp(TRY(field["since"].moment()));
  if (field["until"]) filter.until_ = timestamp(TRY(field["until"].moment()));
  filter.code_ = TRY(hash_start(field["code_sha256"]));
  if (field["image"]) filter.image_ = "sha256:" + TRY(hash_start(field["image"]));
  return filter;
}

bool EventFilter::is_in_scope(const EventLine& event) const {
  return agrees(job_, event.job) && agrees(caller_name_, event.name) &&
         (agrees(caller_, event.user) || (event.uid && caller_ == std::to_string(*event.uid)));
}

bool EventFilter::is_in_period(const EventLine& event) const {
  return event.time >= since_ && (until_.empty() || event.time < until_);
}

// Gives whether the event is of a job that has the wanted policy, image, code and status.
bool EventFilter::follow_job(const EventLine& event, std::string& picked) {
  if (event.type == "job.refused") {
    return agrees(status_, "refused") && image_.empty() && agrees(policy_, event.fact("policy")) &&
           event.fact("code_sha256").starts_with(code_);
  }
  if (event.type == "job.accepted" || event.type == "job.resumed") {
    if (!agrees(policy_, event.term("policy")) || !event.term("image_digest").starts_with(image_)) {
      return false;
    }
    const bool has_code = event.term("code_sha256").starts_with(code_);
    open_[std::string(event.job)] = {status_.empty() ? "" : std::string(event.text), has_code};
    return status_.empty() && has_code;
  }
  const auto job = open_.find(event.job);
  if (job == open_.end()) return false;
  if (event.type != "job.finished" && event.type != "job.lost") {
    // A session's calls have code of their own.
    return status_.empty() && (job->second.has_code || event.fact("code_sha256").starts_with(code_));
  }
  const bool is_wanted =
      job->second.has_code && agrees(status_, event.type == "job.lost" ? "lost" : event.fact("status"));
  if (is_wanted && !status_.empty() && is_in_period(event)) picked.append(job->second.accepted) += '\n';
  open_.erase(job);
  return is_wanted;
}

void EventFilter::pass(const EventLine& event, std::string& picked) {
  if (!is_in_scope(event)) return;
  const bool joins = !status_.empty() || !code_.empty() || !image_.empty() || !policy_.empty();
  if ((!joins || follow_job(event, picked)) && is_in_period(event)) picked.append(event.text) += '\n';
}

}  // namespace sandboxd
