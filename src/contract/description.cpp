#include "contract/description.h"

#include <algorithm>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Json allow_json(const Policy::Allow& allow) {
  return {{"subprocess", allow.subprocess},
          {"sockets", allow.sockets},
          {"native_code", allow.native_code},
          {"programs", allow.programs}};
}

Json snapshots_json(const std::optional<Policy::Snapshots>& rules) {
  if (!rules) return {};
  return {{"max_mib", rules->max_mib},
          {"retain_s", json_number(rules->retention.count())},
          {"from_policies", rules->from_policies}};
}

Json volumes_json(const Policy& rules) {
  Json json = Json::object();
  for (const auto& [name, volume] : rules.volumes) {
    json[name] = {{"size_mib", volume.size_mib},
                  {"scope", volume.is_shared ? "shared" : "caller"},
                  {"classification", name_of(volume.classification)}};
  }
  return json;
}

Json gpus_json(const ActivePolicy& policy) {
  const std::optional<GpuRules>& rules = policy.rules.gpus;
  if (!rules) return {};
  Json devices = Json::array();
  for (const Gpu& gpu : policy.listing.gpus) devices.push_back(gpu.name);
  const std::string& problem = policy.listing.gpu_problem;
  return {{"allow", rules->allow},
          {"max", rules->max},
          {"share", rules->share},
          {"idle_s", json_number(rules->idle_time.value_or(policy.rules.session_idle_time).count())},
          {"devices", devices},
          {"problem", problem.empty() ? Json() : Json(problem)}};
}

// Who the job is, and where its files are.
void explain_files(Json& json, const Plan& plan) {
  const Environment* environment = plan.environment.get();
  const Job& job = plan.job;
  json["user"] = {{"name", "sandbox"}, {"uid", wire::kSandboxUid}};
  Json& files =
      json["files"] = {{"given", Json::array()},
                       {"writable", {"/workspace", "/tmp", "/var/tmp", "/dev/shm", "/home/sandbox"}},
                       {"read_only", Json::array({"/"})}};
  if (environment != nullptr) {
    json["image"] = environment->image->names.empty() ? "" : environment->image->names.front();
    // Other users' numbers are known only in the cell.
    if (!environment->user.empty()) {
      json["user"] = {{"name", environment->user}, {"uid", environment->user == "root" ? Json(0) : Json()}};
    }
    files.update({{"writable", Json::array({"/"})}, {"read_only", Json::array()}});
  }
  std::size_t listed_bytes = 0;
  for (auto file = job.files.begin(); file != job.files.end() && listed_bytes < 16 * kKiB; ++file) {
    const bool is_in_workspace = environment == nullptr || job.is_code(file->first);
    files["given"].push_back(is_in_workspace ? "/workspace/" + file->first
                                             : environment->absolute(file->first));
    listed_bytes += file->first.size() + 64;
  }
  if (const std::size_t more = job.files.size() - files["given"].size(); more > 0) {
    files["given"].push_back("... and " + std::to_string(more) + " more");
  }
  for (const std::string& dataset : job.datasets) files["read_only"].push_back("/data/" + dataset);
  for (const std::string& volume : job.volumes) files["writable"].push_back("/volumes/" + volume);
}

// Content goes in while there is `room`. Otherwise its hash stands for it.
Json shown(std::string_view bytes, std::size_t& room) {
  Json json{{"size", bytes.size()}, {"sha256", sha256(bytes)}};
  if (bytes.size() > room) return json;
  room -= bytes.size();
  json["content"] = to_content(bytes);
  return json;
}

Json shown(const std::string& path, const JobFile& file, std::size_t& room) {
  using Kind = JobFile::Kind;
  Json json{{"path", path}};
  if (file.kind == Kind::program) json["executable"] = true;
  if (file.kind == Kind::folder) {
    json["directory"] = true;
  } else if (file.kind == Kind::link) {
    json["symlink"] = file.content;
  } else {
    json.update(file.upload ? Json{{"size", file.size()}, {"sha256", file.upload->sha256}}
                            : shown(file.content, room));
  }
  return json;
}

// The checker and the calls are code, so they get their room before any data does.
void add_grading_code(Json& json, const Grading& grading, std::size_t& room) {
  if (!grading.build.empty()) json["build"] = grading.build;
  if (grading.checker) json["checker"] = shown(*grading.checker, room);
  Json& cases = json["cases"] = Json::array();
  for (const TestCase& test : grading.cases) {
    Json& entry = cases.emplace_back(Json::object());
    if (test.is_call) entry["call"] = shown(test.input, room);
    if (!test.arguments.empty()) entry["args"] = test.arguments;
  }
}

void add_grading_data(Json& cases, const Grading& grading, std::size_t& room) {
  for (std::size_t index = 0; index < grading.cases.size(); ++index) {
    const TestCase& test = grading.cases[index];
    if (!test.is_call) cases[index]["stdin"] = shown(test.input, room);
    if (test.expected) cases[index]["expect"] = shown(*test.expected, room);
  }
}

}  // namespace

Json describe(const ActivePolicy& policy) {
  const Policy& rules = policy.rules;
  Json datasets = Json::array();
  for (const auto& [name, dataset] : rules.datasets) datasets.push_back(name);
  std::vector<std::string> network = texts_of(rules.network.allow);
  std::ranges::copy(texts_of(rules.network.allow_private), std::back_inserter(network));
  Json secrets = Json::object();
  for (const auto& [name, secret] : rules.secrets) {
    secrets[name] = {{"env", secret.variable}, {"hosts", texts_of(secret.hosts)}};
  }
  return {{"name", policy.listing.name},
          {"problem", nullptr},
          {"policy_sha256", policy.sha256},
          {"image_digest", policy.listing.image_digest},
          {"python", policy.listing.python},
          {"start", rules.starts_fresh ? "fresh" : "warm"},
          {"limits", rules.limits.to_json()},
          {"max_limits", rules.ceilings.to_json()},
          {"session",
           {{"idle_s", json_number(rules.session_idle_time.count())},
            {"lifetime_s", json_number(rules.session_lifetime.count())}}},
          {"datasets", datasets},
          {"packages", rules.packages.allow},
          {"network", network},
          {"secrets", secrets},
          {"owner", rules.owner},
          {"extends", rules.base.empty() ? Json() : Json(rules.base)},
          {"image", rules.image.name},
          {"isolation", name_of(rules.isolation)},
          {"emulated", policy.is_emulated},
          {"filesystem", rules.is_writable ? "writable" : "read_only"},
          {"users", Json::array({rules.has_any_user ? "*" : "sandbox"})},
          {"images", rules.images},
          {"debuggers", rules.allows_debuggers},
          {"snapshots", snapshots_json(rules.snapshots)},
          {"volumes", volumes_json(rules)},
          {"gpus", gpus_json(policy)},
          {"image_packages", policy.listing.image_wheels},
          {"preload", rules.preload},
          {"callers", rules.callers ? rules.callers->to_json() : Json()},
          {"allow", allow_json(rules.allow)},
          {"max_classification", name_of(rules.max_classification)},
          {"require_signature", rules.requires_signature},
          {"approve", rules.approve},
          {"per_caller",
           {{"running", rules.max_running}, {"queued", rules.max_queued}, {"sessions", rules.max_sessions}}},
          {"keep_results", name_of(rules.keeping)},
          {"retain_s", json_number(rules.retention.count())}};
}

Json explain(const Plan& plan) {
  const Policy& rules = plan.policy->rules;
  const Job& job = plan.job;
  Json json = plan.contract(plan.starts_fresh());
  json["image"] = rules.image.name;
  explain_files(json, plan);
  json["destinations"] = texts_of(job.network);
  json["secrets"] = job.secrets;
  json["allow"] = allow_json(rules.allow);
  json["lifetime_s"] = json_number(job.grading ? plan.total_s() : plan.limits.of(Limit::wall_s));
  json["approve"] = plan.to_approve;
  if (plan.holds_outputs) json["approve"].push_back("outputs");
  json["survives"] = {{"outputs", job.outputs},
                      {"retain_s", json_number(rules.retention.count())},
                      {"only_until_delivered", plan.is_regulated()}};
  if (rules.keeping != Policy::Keeping::none && !plan.is_regulated()) {
    json["survives"]["keep_results"] = name_of(rules.keeping);
  }
  return json;
}

std::string approval_subject(const std::string& id, const Caller& caller, const Plan& plan,
                             const std::string& result) {
  const Job& job = plan.job;
  std::size_t room = 4 * kMiB;
  Json json{{"job", id},
            {"caller", caller.to_json()},
            {"asks", result.empty() ? Json(plan.to_approve) : Json::array({"outputs"})},
            {"contract", plan.contract(plan.starts_fresh())},
            {"destinations", texts_of(job.network)},
            {job.is_command ? "argv" : "args", job.arguments},
            {"env", job.variables},
            {"outputs", job.outputs},
            {"labels", job.labels}};
  if (!job.is_command) json["code"] = shown(job.files.at("main.py").content, room);
  // A snapshot's variables are its caller's choice, and decide what runs as much as the job's own do.
  if (plan.environment) json["settings"] = plan.environment->settings().to_json();
  if (job.saved_settings) json["save_settings"] = job.saved_settings->to_json();
  if (job.grading) add_grading_code(json, *job.grading, room);
  if (!job.uploads_input) json["stdin"] = shown(job.input, room);
  Json& files = json["files"] = Json::array();
  for (const auto& [path, file] : job.files) {
    if (job.is_command || path != "main.py") files.push_back(shown(path, file, room));
  }
  if (job.grading) add_grading_data(json["cases"], *job.grading, room);
  std::string text = to_text(json);
  if (!result.empty()) text.insert(text.size() - 1, R"(,"result":)" + result);
  return text;
}

}  // namespace sandboxd
