#include "contract/plan.h"

#include "base/codec/json.h"
#include "base/codec/text.h"

namespace sandboxd {
namespace {

void add_environment(Json& contract, const Plan& plan) {
  const Environment& environment = *plan.environment;
  const std::string user = plan.user();
  contract.update(
      {{"filesystem", "writable"}, {"user", user.empty() ? "sandbox" : user}, {"cwd", environment.folder}});
  if (environment.from) contract["from"] = environment.from->id;
  if (environment.has_memory) contract["from_memory"] = true;
  if (!plan.job.save_as.empty()) contract["save_as"] = plan.job.save_as;
}

// A job's GPUs are chosen when it leaves the queue. Until then their names are null.
Json gpus_contract(const Plan& plan, const GpuRules& rules) {
  Json gpus = Json::array();
  for (const std::size_t index : plan.gpus) {
    const Gpu& gpu = plan.policy->listing.gpus.at(index);
    gpus.push_back({{"name", gpu.name}, {"sharing", rules.sharing_of(gpu)}});
  }
  while (gpus.size() < plan.job.gpus) gpus.push_back({{"name", nullptr}, {"sharing", nullptr}});
  return gpus;
}

Json grading_contract(const Plan& plan) {
  const Grading& grading = *plan.job.grading;
  const auto or_null = [](const std::string& digest) { return digest.empty() ? Json() : Json(digest); };
  return {{"compare", grading.compare ? Json(name_of(*grading.compare)) : Json()},
          {"tolerance", grading.tolerance ? json_number(*grading.tolerance) : Json()},
          {"stop_at_failure", grading.stops_at_failure},
          {"total_s", json_number(plan.total_s())},
          {"checker_sha256", or_null(grading.checker_sha256)},
          {"build_sha256", or_null(grading.build_sha256)}};
}

}  // namespace

bool Plan::has_input_file() const {
  const bool is_wanted =
      job.role == Job::Role::test_program || (job.role == Job::Role::job && !input().empty());
  return is_wanted && input().size() <= max_input_file_bytes;
}

double Plan::total_s() const {
  return job.grading->total_s.value_or(policy->rules.ceilings.of(Limit::wall_s));
}

std::uint64_t Plan::memory_mib() const {
  const auto with_runtime = [this](const Limits& of_cell) {
    const std::uint64_t mib = of_cell.whole(Limit::memory_mib);
    return mib + runtime_memory_mib(policy->rules.isolation, mib);
  };
  return with_runtime(limits) + (has_checker() ? with_runtime(policy->rules.limits) : 0);
}

Variables Plan::gpu_variables() const {
  if (gpus.empty()) return {};
  Variables own = job.variables;
  // A read-only cell has the driver's folders from its template, unless the job replaces them.
  if (environment) {
    own.insert(environment->variables.begin(), environment->variables.end());
    own.try_emplace("LD_LIBRARY_PATH");
  }
  Variables added = with_driver_folders(own);
  std::erase_if(added, [&](const auto& variable) { return own.at(variable.first) == variable.second; });
  for (const std::size_t index : gpus) {
    for (const auto& variable : policy->listing.gpus.at(index).variables) {
      if (!job.variables.contains(variable.first)) added.insert(variable);
    }
  }
  return added;
}

double Plan::idle_s() const {
  const Policy& rules = policy->rules;
  const bool has_own = job.gpus > 0 && rules.gpus;
  return (has_own ? rules.gpus->idle_time : std::nullopt).value_or(rules.session_idle_time).count();
}

Json Plan::contract(bool fresh) const {
  Json json{{"policy", policy->listing.name},
            {"policy_sha256", policy->sha256},
            {"image_digest", image_digest()},
            {"python", environment ? environment->image->python : policy->listing.python},
            {"code_sha256", job.code_sha256},
            {"start", fresh ? "fresh" : "warm"},
            {"limits", limits.to_json()},
            {"datasets", job.datasets},
            {"classification", name_of(classification)}};
  if (policy->rules.isolation != Isolation::namespaces) json["isolation"] = name_of(policy->rules.isolation);
  if (policy->is_emulated) json["emulated"] = true;
  if (environment) add_environment(json, *this);
  if (!job.volumes.empty()) json["volumes"] = job.volumes;
  if (const auto& rules = policy->rules.gpus; rules && job.gpus > 0) {
    json["gpus"] = gpus_contract(*this, *rules);
  }
  if (policy->rules.allows_debuggers) json["debuggers"] = true;
  if (!signer.empty()) json["signer"] = {{"name", signer}, {"key", signer_key}};
  if (job.deadline) json["deadline"] = timestamp(*job.deadline);
  if (layer || !job.packages.empty()) json["packages"] = layer ? layer->packages : texts_of(job.packages);
  if (job.installs) json["installs"] = true;
  if (!job.network.empty()) json["network"] = texts_of(job.network);
  if (!job.secrets.empty()) json["secrets"] = job.secrets;
  if (job.grading) {
    json["cases"] = {{"count", job.grading->cases.size()}, {"sha256", job.grading->cases_sha256}};
    json["grading"] = grading_contract(*this);
  }
  if (job.is_session()) {
    json["code_sha256"] = nullptr;
    json["session"] = {{"idle_s", json_number(idle_s())},
                       {"lifetime_s", json_number(policy->rules.session_lifetime.count())}};
  }
  return json;
}

}  // namespace sandboxd
