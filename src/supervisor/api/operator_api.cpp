#include "supervisor/api/operator_api.h"

namespace sandboxd {
namespace {

Checked<std::string> reason_in(const Field& params) {
  constexpr std::size_t kMaxReason = 256;
  return params["reason"] ? params["reason"].text(kMaxReason) : "";
}

}  // namespace

std::vector<Method> OperatorApi::methods() {
  const auto by = [this](auto member) { return std::bind_front(member, this); };
  const auto for_admins = [this](auto member) {
    return [this, member](const Asked& asked) -> Checked<> {
      if (catalog_.is_admin(asked.call->caller())) return (this->*member)(asked);
      return refuse(Cause::caller_not_allowed,
                    asked.request.method + " is for root and the admins in the daemon's configuration");
    };
  };
  return {
      {"approval.list", by(&OperatorApi::list_approvals), {"after"}},
      {"approval.show", by(&OperatorApi::show_approval), {"id"}},
      {"approval.decide", by(&OperatorApi::decide), {"id", "allow", "sha256", "reason"}},
      {"admin.pause", for_admins(&OperatorApi::pause), {"reason"}},
      {"admin.resume", for_admins(&OperatorApi::resume), {"reason"}},
      {"admin.block", for_admins(&OperatorApi::block), {"image", "reason"}},
      {"admin.unblock", for_admins(&OperatorApi::unblock), {"image", "reason"}},
      {"admin.kill",
       for_admins(&OperatorApi::kill),
       {"caller", "caller_name", "policy", "image", "key", "all", "reason"}},
      {"admin.reload", for_admins(&OperatorApi::reload), {"reason"}},
      {"audit.checkpoint", for_admins(&OperatorApi::checkpoint)},
  };
}

Checked<> OperatorApi::list_approvals(const Asked& asked) {
  const std::string after = asked.params["after"] ? TRY(asked.params["after"].text()) : "";
  asked.call->answer(approvals_.list(asked.call->caller(), after));
  return {};
}

Checked<> OperatorApi::show_approval(const Asked& asked) {
  asked.call->answer_text(TRY(approvals_.show(asked.call->caller(), TRY(asked.params["id"].text()))));
  return {};
}

Checked<> OperatorApi::decide(const Asked& asked) {
  TRY(approvals_.decide(asked.call->caller(), asked.params));
  asked.call->answer({{"id", asked.params["id"].json()}, {"allowed", asked.params["allow"].json()}});
  return {};
}

// A name stands for the image that policies have under it now.
Checked<std::string> OperatorApi::digest_of(const Field& image) const {
  const auto reference = ImageReference::parse(TRY(image.text()));
  if (reference && !reference->digest.empty()) return reference->digest;
  std::set<std::string> digests;
  for (const auto& [name, policy] : catalog_.policies) {
    if (reference && policy->rules.image.name == reference->name) {
      digests.insert(policy->listing.image_digest);
    }
    if (const auto listed = find_image(*policy, TRY(image.text()))) digests.insert((*listed)->digest);
  }
  if (digests.size() == 1) return *digests.begin();
  return image.wrong(
      R"(must be "sha256:" and 64 digits, or the name of exactly one image that a policy uses)");
}

// An admin's word takes effect even while the log cannot be written.
void OperatorApi::record(const Asked& asked, Json facts) const {
  facts["reason"] = reason_in(asked.params).value_or("");
  audit_.record(
      {.type = asked.request.method, .caller = asked.call->caller().to_json(), .facts = std::move(facts)});
}

// They are in force at once. The answer waits until a restart would keep them too.
void OperatorApi::apply_switches(const std::shared_ptr<Call>& call, Json more) {
  on_switched_();
  more.update(switches_.to_json());
  awaiting_save_.emplace_back([call, more = std::move(more)](const Result<>& saved) {
    if (saved) return call->answer(more);
    call->refuse({Cause::storage_failed,
                  "this is in force, but only until the daemon restarts: " + saved.error().message});
  });
  if (awaiting_save_.size() == 1) save_switches();
}

void OperatorApi::save_switches() {
  jobs_.context().loop.offload_apart(
      [switches = switches_, folder = folder_] { return switches.save(folder); },
      [this](const Result<>& saved) {
        const auto tell = std::move(awaiting_save_.front());
        awaiting_save_.pop_front();
        if (!awaiting_save_.empty()) save_switches();
        tell(saved);
      });
}

Checked<> OperatorApi::pause(const Asked& asked) {
  switches_.pause_reason = TRY(reason_in(asked.params));
  record(asked, {});
  apply_switches(asked.call);
  return {};
}

Checked<> OperatorApi::resume(const Asked& asked) {
  TRY(reason_in(asked.params));
  switches_.pause_reason.reset();
  record(asked, {});
  apply_switches(asked.call);
  return {};
}

Checked<> OperatorApi::block(const Asked& asked) {
  TRY(reason_in(asked.params));
  const std::string digest = TRY(digest_of(asked.params["image"]));
  switches_.blocked_images.insert(digest);
  record(asked, {{"image", digest}});
  const auto has_image = [&](const Task& task) { return task.plan().uses_image(digest); };
  apply_switches(
      asked.call,
      {{"jobs", jobs_.stop_each(has_image, Ending::cancelled(Cause::image_blocked,
                                                             "because an admin blocked its image"))}});
  return {};
}

Checked<> OperatorApi::unblock(const Asked& asked) {
  TRY(reason_in(asked.params));
  const std::string digest = TRY(digest_of(asked.params["image"]));
  if (switches_.blocked_images.erase(digest) == 0) {
    return refuse(Cause::image_not_blocked, digest + " is not blocked", "/image");
  }
  record(asked, {{"image", digest}});
  apply_switches(asked.call);
  return {};
}

Checked<> OperatorApi::kill(const Asked& asked) {
  const Field& params = asked.params;
  const std::string reason = TRY(reason_in(params));
  std::map<std::string, std::string> wanted;
  if (params["caller"]) wanted["user"] = TRY(params["caller"].name_or_number());
  if (params["caller_name"]) wanted["caller_name"] = TRY(parse_caller_name(params["caller_name"]));
  if (params["image"]) wanted["image"] = TRY(digest_of(params["image"]));
  if (params["policy"]) wanted["policy"] = TRY(params["policy"].text());
  if (params["key"]) wanted["key"] = TRY(params["key"].text());
  if (TRY(params["all"].flag(false)) != wanted.empty()) {
    return params.wrong("must have either all, or any of caller, caller_name, policy, image and key");
  }

  const auto is_chosen = [&](const Task& task) {
    const auto agrees = [&](const char* name, const std::string& value) {
      return !wanted.contains(name) || (!value.empty() && wanted.at(name) == value);
    };
    const PolicyListing& policy = task.plan().policy->listing;
    return (agrees("user", task.caller().user) || agrees("user", std::to_string(task.caller().uid))) &&
           agrees("caller_name", task.caller().name) &&
           agrees("policy", policy.name.substr(0, policy.name.find(kInstallerSuffix))) &&
           agrees("image", task.plan().image_digest()) &&
           (agrees("key", task.plan().signer) || agrees("key", task.plan().signer_key));
  };
  record(asked, {{"match", wanted}});
  asked.call->answer(
      {{"jobs",
        jobs_.stop_each(is_chosen, Ending::cancelled(
                                       Cause::cancelled_by_admin,
                                       "by an admin" + (reason.empty() ? "" : ": " + in_quotes(reason))))}});
  return {};
}

Checked<> OperatorApi::reload(const Asked& asked) const {
  TRY(reason_in(asked.params));
  record(asked, {});
  reload_([this, call = asked.call] {
    Json answer{{"policies", Json::array()},
                {"unavailable", Json::array()},
                {"reload_problems", catalog_.reload_problems}};
    for (const std::string& name : std::views::keys(catalog_.policies)) answer["policies"].push_back(name);
    for (const auto& [name, problem] : catalog_.problems) {
      answer["unavailable"].push_back(
          {{"name", name}, {"problem", problem.message}, {"cause", name_of(problem.cause)}});
    }
    call->answer(answer);
  });
  return {};
}

Checked<> OperatorApi::checkpoint(const Asked& asked) const {
  TRY(audited(audit_.checkpoint()));
  asked.call->answer({{"seq", audit_.last_seq()},
                      {"hash", audit_.last_hash()},
                      {"signed", catalog_.keys->audit_key.has_value()}});
  return {};
}

}  // namespace sandboxd
