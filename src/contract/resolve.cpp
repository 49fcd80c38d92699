// The functions of plan.h that make a Plan: each part of a job is granted by its policy, or refused.

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/controls.h"
#include "contract/globs.h"
#include "contract/plan.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

// Read once: by the loader, libc, the interpreter, or a library that is commonly preloaded.
constexpr std::array kStartUpVariables{"PYTHON*",  "LD_*",  "GLIBC_*",     "MALLOC_*", "LANG",
                                       "LANGUAGE", "LC_*",  "LOCPATH",     "HOME",     "*_THREADS",
                                       "OMP_*",    "MKL_*", "OPENBLAS_*",  "NPY_*",    "NUMPY_*",
                                       "PANDAS_*", "MPL*",  "MATPLOTLIB*", "XDG_*",    "OPENSSL_*"};

template <class Map>
Names keys_of(const Map& map) {
  const auto keys = std::views::keys(map);
  return {keys.begin(), keys.end()};
}

Checked<> check_ceiling(const Limits& asked, Limit limit, const ActivePolicy& policy,
                        const std::string& field) {
  if (asked.of(limit) <= policy.rules.ceilings.of(limit)) return {};
  return refuse(Cause::over_ceiling,
                field + " is " + number_text(asked.of(limit)) + ", but " + named(policy) +
                    " allows at most " + number_text(policy.rules.ceilings.of(limit)),
                field);
}

Checked<> grant_session(const Limits& limits, const ActivePolicy& policy) {
  constexpr std::uint64_t kMinProcesses = 4;  // the interpreter, the keeper, and a command with its reaper
  if (policy.rules.max_sessions == 0) {
    return refuse(Cause::not_in_policy, named(policy) + " has no sessions: its per_caller.sessions is 0",
                  "/policy");
  }
  if (policy.rules.allow.subprocess && limits.whole(Limit::processes) < kMinProcesses) {
    return refuse(Cause::invalid_field,
                  "/limits/processes must be at least 4 for a session, whose helpers count too",
                  "/limits/processes");
  }
  return {};
}

Checked<Limits> grant_limits(const Limits& asked, const ActivePolicy& policy, const Budget& budget) {
  Limits granted = policy.rules.limits;
  for (const Limit limit : kAllLimits) {
    if (!asked[limit]) continue;
    TRY(check_ceiling(asked, limit, policy, "/limits/" + name_of(limit)));
    granted[limit] = asked[limit];
  }
  const std::uint64_t of_runtime =
      runtime_memory_mib(policy.rules.isolation, granted.whole(Limit::memory_mib));
  if (granted.whole(Limit::memory_mib) + of_runtime > budget.memory_mib) {
    return refuse(Cause::host_too_small,
                  "/limits/memory_mib is " + number_text(granted.of(Limit::memory_mib)) +
                      (of_runtime > 0 ? ", and its runtime needs " + std::to_string(of_runtime) : "") +
                      ", but this host has " + std::to_string(budget.memory_mib) + " MiB for all jobs",
                  "/limits/memory_mib");
  }
  return granted;
}

// Gives whether a new interpreter is needed, because a variable is read only as one starts.
Checked<bool> grant_variables(const Variables& asked, const ActivePolicy& policy) {
  bool at_start = false;
  for (const auto& [name, value] : asked) {
    if (!matches_any(policy.rules.allowed_variables, name)) {
      return refuse(Cause::not_in_policy,
                    named(policy) + " does not let a job set the variable " + in_quotes(name),
                    pointer_to("/env", name));
    }
    const auto usual = policy.rules.variables.find(name);
    const bool is_changed = usual == policy.rules.variables.end() || usual->second != value;
    at_start = at_start || (is_changed && matches_any(kStartUpVariables, name));
  }
  return at_start;
}

Checked<> grant_datasets(const std::vector<std::string>& asked, const ActivePolicy& policy) {
  for (std::size_t index = 0; index < asked.size(); ++index) {
    const std::string name = asked[index].substr(0, asked[index].find('/'));
    if (policy.rules.datasets.contains(name)) continue;
    return refuse(Cause::not_in_policy,
                  named(policy) + " has no dataset " + in_quotes(name) + "; " +
                      suggestion(name, keys_of(policy.rules.datasets)),
                  "/datasets/" + std::to_string(index));
  }
  return {};
}

Checked<> grant_volumes(const std::vector<std::string>& asked, const ActivePolicy& policy) {
  for (std::size_t index = 0; index < asked.size(); ++index) {
    if (policy.rules.volumes.contains(asked[index])) continue;
    return refuse(Cause::not_in_policy,
                  named(policy) + " has no volume " + in_quotes(asked[index]) + "; " +
                      suggestion(asked[index], keys_of(policy.rules.volumes)),
                  "/volumes/" + std::to_string(index));
  }
  return {};
}

Checked<> grant_gpus(std::size_t count, const ActivePolicy& policy) {
  if (count == 0) return {};
  const std::optional<GpuRules>& rules = policy.rules.gpus;
  if (!rules) return refuse(Cause::not_in_policy, named(policy) + " grants no GPUs", "/gpus");
  if (count > rules->max) {
    return refuse(Cause::over_ceiling,
                  "/gpus is " + std::to_string(count) + ", but " + named(policy) + " allows at most " +
                      std::to_string(rules->max),
                  "/gpus");
  }
  const PolicyListing& listing = policy.listing;
  if (count <= listing.gpus.size()) return {};
  return refuse(Cause::no_gpu,
                named(policy) + " has " + std::to_string(listing.gpus.size()) + " GPUs on this host" +
                    (listing.gpu_problem.empty() ? "" : ": " + listing.gpu_problem),
                "/gpus");
}

Checked<> grant_packages(const std::vector<Requirement>& asked, const ActivePolicy& policy) {
  for (const Requirement& requirement : asked) {
    if (policy.installer && matches_any(policy.rules.packages.allow, requirement.name)) continue;
    return refuse(Cause::not_in_policy,
                  named(policy) + " does not list " + in_quotes(requirement.name) + " in its packages.allow",
                  "/packages");
  }
  return {};
}

Checked<> grant_installs(const ActivePolicy& policy) {
  if (!policy.installer) {
    const char* cure =
        policy.rules.is_writable ? "; on a writable filesystem, give pip a network instead" : "";
    return refuse(Cause::not_in_policy, named(policy) + " has no packages.allow" + cure, "/installs");
  }
  if (policy.rules.allow.subprocess && policy.rules.allow.sockets) return {};
  return refuse(Cause::not_in_policy,
                named(policy) + " lacks allow.subprocess or allow.sockets, without which pip cannot ask",
                "/installs");
}

Checked<> grant_network(const Destinations& asked, const ActivePolicy& policy) {
  for (std::size_t index = 0; index < asked.size(); ++index) {
    const std::string field(policy.rules.network.missing_field(asked[index]));
    if (field.empty()) continue;
    const char* why = covers(policy.rules.network.allow, asked[index])
                          ? "; network.allow counts only for public addresses, and this one is not public"
                          : "";
    return refuse(Cause::not_in_policy,
                  named(policy) + " does not list " + asked[index].text() + " in its " + field + why,
                  "/network/" + std::to_string(index));
  }
  return {};
}

Checked<> grant_secrets(const Job& job, const ActivePolicy& policy) {
  for (std::size_t index = 0; index < job.secrets.size(); ++index) {
    const std::string& name = job.secrets[index];
    const std::string field = "/secrets/" + std::to_string(index);
    const auto secret = policy.rules.secrets.find(name);
    if (secret == policy.rules.secrets.end()) {
      return refuse(Cause::not_in_policy,
                    named(policy) + " has no secret " + in_quotes(name) + "; " +
                        suggestion(name, keys_of(policy.rules.secrets)),
                    field);
    }
    if (job.variables.contains(secret->second.variable)) {
      return refuse(Cause::invalid_field, "the secret " + in_quotes(name) + " sets this variable",
                    pointer_to("/env", secret->second.variable));
    }
  }
  return {};
}

// Gives the MiB of disk that the files need.
Checked<std::uint64_t> check_files_fit(const JobFiles& files, std::uint64_t disk_mib) {
  constexpr std::size_t kMaxInlineLink = 127;
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  std::uint64_t bytes = 0;
  for (const JobFile& file : std::views::values(files)) {
    if (file.kind == JobFile::Kind::link && file.content.size() <= kMaxInlineLink) continue;
    bytes += (file.size() + page - 1) / page * page;
  }
  const std::uint64_t needed_mib =
      std::max((bytes + kMiB - 1) / kMiB, (files.size() + wire::kFilesPerMib - 1) / wire::kFilesPerMib);
  if (needed_mib <= disk_mib) return needed_mib;
  return refuse(Cause::files_too_large,
                "/files need " + std::to_string(needed_mib) + " MiB of disk, but the job has " +
                    std::to_string(disk_mib) + "; raise limits.disk_mib",
                "/files");
}

// Stdin's file is in the cell's memory, and must leave the job most of that. Without native code it is also
// on the cell's disk, since any other file in memory could be mapped to run.
std::uint64_t room_for_input(const Plan& plan, std::uint64_t files_mib) {
  std::uint64_t room_mib = plan.limits.whole(Limit::memory_mib);
  if (!plan.policy->rules.allow.native_code) {
    room_mib = std::min(room_mib, plan.limits.whole(Limit::disk_mib) - files_mib);
  }
  return room_mib * kMiB / 8;
}

Checked<> grant_grading(const Plan& plan, const Budget& budget) {
  Limits total;
  total[Limit::wall_s] = plan.total_s();
  TRY(check_ceiling(total, Limit::wall_s, *plan.policy, "/grading/total_s"));
  if (plan.memory_mib() <= budget.memory_mib) return {};
  return refuse(Cause::host_too_small,
                "the job and its checker need " + std::to_string(plan.memory_mib()) +
                    " MiB, but this host has " + std::to_string(budget.memory_mib) + " MiB for all jobs",
                "/grading/checker");
}

}  // namespace

Checked<std::shared_ptr<const ActivePolicy>> find_policy(const std::string& name, const Caller& caller,
                                                         const Catalog& catalog) {
  TRY(caller.check_may_name(name, "/policy"));
  if (const auto problem = catalog.problems.find(name); problem != catalog.problems.end()) {
    return std::unexpected(problem->second);
  }
  const auto found = catalog.policies.find(name);
  if (found == catalog.policies.end()) {
    Names names = keys_of(catalog.policies);
    std::ranges::copy(keys_of(catalog.problems), std::back_inserter(names));
    std::erase_if(names, [&](std::string_view other) { return !caller.may_name(other); });
    return refuse(Cause::no_such_policy,
                  "there is no policy " + in_quotes(name) + "; " + suggestion(name, names), "/policy");
  }
  const std::optional<CallerList>& callers = found->second->rules.callers;
  if (callers && !callers->has(caller)) {
    return refuse(Cause::caller_not_allowed,
                  named(*found->second) + " does not list " + caller.in_words() + " among its callers",
                  "/policy");
  }
  return found->second;
}

std::string volume_id(const std::string& policy, const std::string& name,
                      const std::optional<CallerId>& owner) {
  return "volume_" + sha256(policy + "/" + name + "/" + (owner ? owner->text() : "")).substr(0, 32);
}

Checked<Plan> resolve(Job job, const Caller& caller, const Catalog& catalog,
                      const SnapshotFinder& find_snapshot) {
  auto policy = TRY(find_policy(job.policy, caller, catalog));
  // First, so that a refusal tells an unsigned job nothing else about the policy.
  const Keyring::Signer* signer = TRY(grant_signature(job, *policy, *catalog.keys));
  Plan plan = TRY(resolve_under(std::move(job), std::move(policy), catalog.config.budget, find_snapshot));
  if (signer != nullptr) {
    plan.signer = signer->name;
    plan.signer_key = signer->key.id();
  }
  for (const std::string& name : plan.job.volumes) {
    const bool is_shared = plan.policy->rules.volumes.at(name).is_shared;
    plan.volume_ids.push_back(
        volume_id(plan.job.policy, name, is_shared ? std::nullopt : std::optional(caller.id())));
  }
  TRY(apply_controls(plan));
  return plan;
}

Checked<Plan> resolve_under(Job job, std::shared_ptr<const ActivePolicy> policy, const Budget& budget,
                            const SnapshotFinder& find_snapshot) {
  Plan plan{.policy = std::move(policy), .classification = job.classification};
  plan.limits = TRY(grant_limits(job.limits, *plan.policy, budget));
  plan.needs_new_interpreter = TRY(grant_variables(job.variables, *plan.policy));
  plan.environment = TRY(grant_environment(job, *plan.policy, find_snapshot));
  if (plan.environment && plan.limits.whole(Limit::processes) < 2) {
    return refuse(Cause::invalid_field, "/limits/processes must be at least 2 on a writable filesystem",
                  "/limits/processes");
  }
  TRY(grant_datasets(job.datasets, *plan.policy));
  TRY(grant_volumes(job.volumes, *plan.policy));
  TRY(grant_gpus(job.gpus, *plan.policy));
  TRY(grant_packages(job.packages, *plan.policy));
  if (job.installs) TRY(grant_installs(*plan.policy));
  TRY(grant_network(job.network, *plan.policy));
  TRY(grant_secrets(job, *plan.policy));
  const std::uint64_t files_mib = TRY(check_files_fit(job.files, plan.limits.whole(Limit::disk_mib)));
  plan.max_input_file_bytes = room_for_input(plan, files_mib);
  if (job.is_session()) TRY(grant_session(plan.limits, *plan.policy));
  plan.job = std::move(job);
  if (plan.job.grading) TRY(grant_grading(plan, budget));
  return plan;
}

Checked<Plan> resolve_restore(Plan session, const std::string& snapshot,
                              const SnapshotFinder& find_snapshot) {
  TRY(check_may_save(*session.policy, nullptr, "/id"));
  session.job.image.clear();
  session.job.from = snapshot;
  session.environment = TRY(grant_environment(session.job, *session.policy, find_snapshot));
  TRY(apply_controls(session));
  return session;
}

Checked<Plan> resolve_call(Job call, const Plan& session) {
  const ActivePolicy& policy = *session.policy;
  if (call.is_command && !policy.rules.allow.subprocess) {
    return refuse(Cause::not_in_policy,
                  named(policy) + " lets a session start no process: its allow.subprocess is false", "/argv");
  }
  TRY(grant_variables(call.variables, policy));
  call.user = TRY(grant_user(call.user, policy));
  Limits limits = session.limits;
  if (call.limits[Limit::wall_s]) {
    TRY(check_ceiling(call.limits, Limit::wall_s, policy, "/wall_s"));
    limits[Limit::wall_s] = call.limits[Limit::wall_s];
  }
  if (!session.gpus.empty()) call.variables = with_driver_folders(std::move(call.variables));
  call.labels = session.job.labels;
  call.datasets = session.job.datasets;
  call.volumes = session.job.volumes;
  call.network = session.job.network;
  call.secrets = session.job.secrets;
  call.installs = session.job.installs;
  return Plan{.job = std::move(call),
              .policy = session.policy,
              .limits = limits,
              .layer = session.layer,
              .classification = session.classification,
              .environment = session.environment};
}

Checked<Plan> resolve_install(PipRequest request, const Plan& session) {
  TRY(grant_packages(request.packages, *session.policy));
  return Plan{.job = {.packages = std::move(request.packages), .package_form = std::move(request.form)},
              .policy = session.policy};
}

Plan plan_of_test(const Plan& graded, Job::Role role) {
  return {.job = {.role = role, .arguments = graded.job.arguments},
          .policy = graded.policy,
          .limits = graded.limits,
          .max_input_file_bytes = graded.max_input_file_bytes,
          .environment = graded.environment};
}

Plan plan_of_checker(const Plan& graded) {
  Plan plan{.job = {.grading = std::make_shared<Grading>(), .policy = graded.job.policy},
            .policy = graded.policy,
            .limits = graded.policy->rules.limits,
            .layer = graded.layer,
            .classification = graded.classification};
  plan.environment = grant_environment(plan.job, *plan.policy, {}).value_or(nullptr);
  plan.job.files["main.py"] = {JobFile::Kind::plain, graded.job.grading->checker.value_or("")};
  return plan;
}

}  // namespace sandboxd
