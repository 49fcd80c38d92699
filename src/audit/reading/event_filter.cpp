#include "audit/reading/event_filter.h"

#include "base/codec/json.h"
#include "contract/short_id.h"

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

std::string as_logged(const std::string& text) {
  const std::string quoted = to_text(text);
  return quoted.substr(1, quoted.size() - 2);
}

bool agrees(const std::string& wanted, std::string_view value) { return wanted.empty() || wanted == value; }

}  // namespace

Checked<EventFilter> EventFilter::parse(const Field& field) {
  TRY(field.has_only({"job", "caller", "caller_name", "status", "since", "until", "code_sha256", "image",
                      "policy", "labels", "cause"}));
  EventFilter filter;
  if (field["job"]) filter.job_ = TRY(field["job"].text());
  if (field["policy"]) filter.policy_ = TRY(field["policy"].text());
  if (field["caller"]) filter.caller_ = TRY(field["caller"].name_or_number());
  if (field["caller_name"]) filter.caller_name_ = TRY(field["caller_name"].text());
  filter.status_ =
      TRY(field["status"].one_of({"ok", "error", "signaled", "timeout", "cpu_limit", "memory_limit",
                                  "cancelled", "sandbox_error", "refused", "lost"},
                                 ""));
  if (const Field cause = field["cause"]) {
    filter.cause_ = TRY(cause.text());
    if (!cause_named(filter.cause_)) {
      return cause.wrong("cannot be " + in_quotes(filter.cause_) +
                         R"(; give the word that a result has, such as "wall_s")");
    }
  }
  for (const Field& label : TRY(field["labels"].members())) {
    filter.labels_[as_logged(label.key())] = as_logged(TRY(label.text()));
  }
  // The log's own form, which sorts as text.
  if (field["since"]) filter.since_ = timestamp(TRY(field["since"].moment()));
  if (field["until"]) filter.until_ = timestamp(TRY(field["until"].moment()));
  filter.code_ = TRY(hash_start(field["code_sha256"]));
  if (field["image"]) filter.image_ = "sha256:" + TRY(hash_start(field["image"]));
  return filter;
}

bool EventFilter::is_in_scope(const EventLine& event) const {
  return (is_short_id(job_) ? stands_for(job_, event.job) : agrees(job_, event.job)) &&
         agrees(caller_name_, event.name) &&
         (agrees(caller_, event.user) || (event.uid && caller_ == std::to_string(*event.uid)));
}

bool EventFilter::is_in_period(const EventLine& event) const {
  return event.time >= since_ && (until_.empty() || event.time < until_);
}

bool EventFilter::has_labels(const EventLine& event) const {
  // A job that goes on after a restart has them only in its first event.
  if (event.type == "job.resumed") return labels_.empty() || open_.contains(event.job);
  return std::ranges::all_of(labels_,
                             [&](const auto& label) { return event.has_label(label.first, label.second); });
}

// Gives whether the event is of a job that has the wanted policy, image, code, labels and ending.
bool EventFilter::follow_job(const EventLine& event, std::string& picked) {
  if (event.type == "job.refused") {
    return agrees(status_, "refused") && agrees(cause_, event.fact("cause")) && has_labels(event) &&
           image_.empty() && agrees(policy_, event.fact("policy")) &&
           event.fact("code_sha256").starts_with(code_);
  }
  if (event.type == "job.accepted" || event.type == "job.resumed") {
    if (!agrees(policy_, event.term("policy")) || !event.term("image_digest").starts_with(image_) ||
        !has_labels(event)) {
      return false;
    }
    const bool has_code = event.term("code_sha256").starts_with(code_);
    open_[std::string(event.job)] = {asks_for_ending() ? std::string(event.text) : "", has_code};
    return !asks_for_ending() && has_code;
  }
  const auto job = open_.find(event.job);
  if (job == open_.end()) return false;
  if (event.type != "job.finished" && event.type != "job.lost") {
    // A session's calls have code and causes of their own.
    return status_.empty() && agrees(cause_, event.fact("cause")) &&
           (job->second.has_code || event.fact("code_sha256").starts_with(code_));
  }
  const bool is_lost = event.type == "job.lost";
  const bool is_wanted = job->second.has_code && agrees(status_, is_lost ? "lost" : event.fact("status")) &&
                         agrees(cause_, is_lost ? name_of(Cause::daemon_lost) : event.fact("cause"));
  if (is_wanted && asks_for_ending() && is_in_period(event)) picked.append(job->second.accepted) += '\n';
  open_.erase(job);
  return is_wanted;
}

void EventFilter::pass(const EventLine& event, std::string& picked) {
  if (!is_in_scope(event)) return;
  const bool joins =
      asks_for_ending() || !labels_.empty() || !code_.empty() || !image_.empty() || !policy_.empty();
  if ((!joins || follow_job(event, picked)) && is_in_period(event)) picked.append(event.text) += '\n';
}

}  // namespace sandboxd
