#include "contract/controls.h"

#include <algorithm>

namespace sandboxd {
namespace {

std::unexpected<Refusal> no_sessions(const ActivePolicy& policy, const std::string& because) {
  return refuse(Cause::not_in_policy,
                named(policy) + " " + because + ", and a session's code comes only later; run a job instead",
                "/policy");
}

// What is demanded for a classification holds for those above it too.
Isolation least_isolation(const Plan& plan) {
  Isolation least = Isolation::namespaces;
  for (const auto& [level, tier] : plan.policy->min_isolation) {
    if (level <= plan.classification) least = std::max(least, tier);
  }
  return least;
}

// Emulation is no boundary, which leaves the namespaces around it.
Isolation boundary_of(const ActivePolicy& policy) {
  return policy.is_emulated ? Isolation::namespaces : policy.rules.isolation;
}

Checked<> grant_classification(Plan& plan) {
  const Policy& rules = plan.policy->rules;
  std::string subject = "the job is ";
  std::string field = "/classification";
  for (std::size_t index = 0; index < plan.job.datasets.size(); ++index) {
    const std::string& asked = plan.job.datasets[index];
    const Classification level = rules.datasets.at(asked.substr(0, asked.find('/'))).classification;
    if (level <= plan.classification) continue;
    plan.classification = level;
    subject = "the dataset " + in_quotes(asked) + " is ";
    field = "/datasets/" + std::to_string(index);
  }
  for (std::size_t index = 0; index < plan.job.volumes.size(); ++index) {
    const Classification level = rules.volumes.at(plan.job.volumes[index]).classification;
    if (level <= plan.classification) continue;
    plan.classification = level;
    subject = "the volume " + in_quotes(plan.job.volumes[index]) + " is ";
    field = "/volumes/" + std::to_string(index);
  }
  const Snapshot* from = plan.environment ? plan.environment->from.get() : nullptr;
  if (from != nullptr && from->classification > plan.classification) {
    plan.classification = from->classification;
    subject = "the snapshot is ";
    field = "/from";
  }
  if (plan.classification > rules.max_classification) {
    return refuse(Cause::classification,
                  subject + name_of(plan.classification) + ", but the max_classification of " +
                      named(*plan.policy) + " is " + name_of(rules.max_classification),
                  field);
  }
  if (const Isolation least = least_isolation(plan); least > boundary_of(*plan.policy)) {
    return refuse(Cause::classification,
                  subject + name_of(plan.classification) + ", for which this host demands the isolation " +
                      name_of(least) + ", but " + named(*plan.policy) + " has " +
                      (plan.policy->is_emulated ? "only an emulated microvm" : name_of(rules.isolation)),
                  field);
  }
  if (plan.is_regulated() && (plan.environment || !plan.job.volumes.empty())) {
    return refuse(Cause::classification,
                  subject +
                      "regulated, so it cannot have a writable filesystem or a volume, which are on the disk "
                      "in the clear",
                  field);
  }
  if (plan.is_regulated() && plan.job.gpus > 0 && rules.gpus && rules.gpus->share > 1) {
    return refuse(Cause::classification, subject + "regulated, so it cannot have a GPU that is shared",
                  "/gpus");
  }
  if (plan.job.installs && plan.classification >= Classification::confidential) {
    return refuse(Cause::classification,
                  subject + name_of(plan.classification) +
                      ", so it cannot have installs, whose names would reach the index; use packages",
                  "/installs");
  }
  if (plan.is_regulated() && plan.has_network()) {
    return refuse(Cause::classification, subject + "regulated, so it cannot go with a network or secrets",
                  plan.job.network.empty() ? "/secrets" : "/network");
  }
  return {};
}

void list_approvals(Plan& plan) {
  const Job& job = plan.job;
  const auto is_listed = [&](const char* name) {
    return std::ranges::count(plan.policy->rules.approve, name) > 0;
  };
  // A secret opens the way to its hosts, and what a session installs is told to the index.
  for (const auto& [name, is_asked] : {std::pair{"run", true},
                                       {"network", plan.has_gate()},
                                       {"secrets", !job.secrets.empty()},
                                       {"packages", !job.packages.empty() || job.installs},
                                       {"datasets", !job.datasets.empty()},
                                       {"volumes", !job.volumes.empty()},
                                       {"gpus", job.gpus > 0}}) {
    if (is_asked && is_listed(name)) plan.to_approve.emplace_back(name);
  }
  plan.holds_outputs = is_listed("outputs");
}

// A signature or an approval must cover every byte that the job gets.
Checked<> check_input_is_fixed(const Job& job) {
  constexpr const char* kWhose = "a job that is signed or needs approval";
  if (job.uploads_input) {
    return refuse(Cause::upload_not_pinned,
                  std::string(kWhose) + " cannot upload its stdin; send it with the job", "/stdin");
  }
  for (const auto& [path, file] : job.files) {
    if (!file.upload || !file.upload->sha256.empty()) continue;
    return refuse(Cause::upload_not_pinned, std::string(kWhose) + " must give the sha256 of each upload",
                  pointer_to("/files", file.upload->name));
  }
  return {};
}

}  // namespace

Checked<const Keyring::Signer*> grant_signature(const Job& job, const ActivePolicy& policy,
                                                const Keyring& keys) {
  if (job.signed_by.empty()) {
    if (!policy.rules.requires_signature) return nullptr;
    if (job.is_session()) return no_sessions(policy, "takes only signed code");
    return refuse(Cause::signature_missing,
                  named(policy) + " takes only signed jobs; sign this one with sbx sign", "/envelope");
  }
  const Keyring::Signer* signer = keys.signer_for(job.signed_by, policy.listing.name);
  if (signer == nullptr) {
    return refuse(Cause::signature_not_trusted,
                  "the key that signed this job is not trusted for " + named(policy), "/envelope");
  }
  if (!job.deadline) {
    return refuse(Cause::invalid_field, "/deadline is missing; a signed job needs one", "/deadline");
  }
  if (job.nonce.empty()) {
    return refuse(Cause::invalid_field, "/nonce is missing; a signed job needs one", "/nonce");
  }
  return signer;
}

Checked<> apply_controls(Plan& plan) {
  TRY(grant_classification(plan));
  list_approvals(plan);
  if (plan.job.is_session() && (plan.holds_outputs || !plan.to_approve.empty())) {
    return no_sessions(*plan.policy, "has a person approve " +
                                         in_quotes(plan.holds_outputs ? "outputs" : plan.to_approve.front()));
  }
  if (plan.holds_outputs && !plan.job.save_as.empty()) {
    return refuse(Cause::not_in_policy,
                  named(*plan.policy) + " has a person approve outputs, who would not be shown a snapshot",
                  "/save_as");
  }
  if (!plan.signer.empty() || !plan.to_approve.empty()) TRY(check_input_is_fixed(plan.job));
  return {};
}

Checked<> check_deadline(const Plan& plan, Moment now) {
  const std::optional<Moment>& deadline = plan.job.deadline;
  if (!deadline) return {};
  if (*deadline <= now) {
    return refuse(Cause::deadline,
                  "the job's deadline was " + timestamp(*deadline) + ", and it is now " + timestamp(now),
                  "/deadline");
  }
  // With room for a signer whose clock is ahead.
  if (!plan.signer.empty() && *deadline > now + std::chrono::days(7) + std::chrono::minutes(5)) {
    return refuse(Cause::invalid_field, "/deadline of a signed job can be at most 7 days ahead", "/deadline");
  }
  return {};
}

}  // namespace sandboxd
