#include "contract/policy.h"

#include <algorithm>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"

namespace sandboxd {
namespace {

Variables usual_variables() {
  return {{"PATH", kUsualPath},
          {"HOME", "/home/sandbox"},
          {"USER", "sandbox"},
          {"LANG", "C.UTF-8"},
          // What a child interpreter has printed must survive a kill too.
          {"PYTHONUNBUFFERED", "1"},
          {"MPLBACKEND", "Agg"},
          // These libraries would start a thread for each CPU of the host, and threads do not survive a fork.
          {"OMP_NUM_THREADS", "1"},
          {"OPENBLAS_NUM_THREADS", "1"},
          {"MKL_NUM_THREADS", "1"},
          {"NUMEXPR_NUM_THREADS", "1"}};
}

Checked<> parse_limits(const Field& root, Policy& policy) {
  const Limits usual = Limits::defaults();
  policy.limits = TRY(Limits::parse(root["limits"]));
  policy.ceilings = TRY(Limits::parse(root["max_limits"]));
  for (const Limit limit : kAllLimits) {
    std::optional<double>& value = policy.limits[limit];
    if (value && *value > policy.ceilings.of(limit)) {
      return root["limits"][name_of(limit)].wrong("is above its ceiling in max_limits");
    }
    if (!value) value = policy.ceilings.of(limit) < usual.of(limit) ? policy.ceilings[limit] : usual[limit];
    if (policy.ceilings[limit]) continue;
    // A stack is only memory, which has a limit of its own.
    policy.ceilings[limit] =
        limit == Limit::stack_mib ? std::max(value, policy.ceilings[Limit::memory_mib]) : value;
  }
  return {};
}

Checked<> parse_warm_up(const Field& field, Policy& policy) {
  constexpr std::size_t kMaxBytes = 256 * kKiB;
  if (!field) return {};
  if (field.json().is_string()) {
    policy.warm_up = TRY(field.text(kMaxBytes));
    return {};
  }
  if (!field.json().is_object()) return field.must_be(R"(Python source, or {"path": ...})");
  TRY(field.has_only({"path"}));
  policy.warm_up_path = TRY(field["path"].text());
  if (policy.warm_up_path.empty()) return field["path"].must_be("a file's path");
  return {};
}

Checked<Policy::Allow> parse_allow(const Field& field) {
  TRY(field.has_only({"subprocess", "sockets", "native_code", "programs"}));
  Policy::Allow allow;
  allow.subprocess = TRY(field["subprocess"].flag(true));
  allow.sockets = TRY(field["sockets"].flag(true));
  allow.native_code = TRY(field["native_code"].flag(true));
  if (!field["programs"] && allow.subprocess) allow.programs = {"*"};
  for (const Field& item : TRY(field["programs"].items())) {
    allow.programs.push_back(TRY(item.text()));
    const std::string& program = allow.programs.back();
    if (program.empty() || program.starts_with('-') || (program.contains('*') && program != "*")) {
      return item.wrong(R"(must be a program's name, its path in the image, or "*" alone)");
    }
  }
  return allow;
}

Checked<Policy::Snapshots> parse_snapshots(const Field& field) {
  TRY(field.has_only({"max_mib", "retain_s", "from_policies"}));
  Policy::Snapshots rules;
  rules.max_mib = TRY(field["max_mib"].whole(1, 1e9, 16'384));
  rules.retention = std::chrono::duration<double>(TRY(field["retain_s"].number(0.001, 1e9, 86'400)));
  rules.from_policies = TRY(field["from_policies"].texts());
  return rules;
}

// A writable cell has no template, and its programs are the job's to replace.
Checked<> check_suits_writable(const Field& root, const Policy& policy) {
  constexpr double kMaxDiskMib = 4 * kMiB;
  for (const char* name : {"preload", "warm_up", "packages"}) {
    if (root[name]) {
      return root[name].wrong("does not go with a writable filesystem, which is the job's to fill");
    }
  }
  if (root["start"] && !policy.starts_fresh) {
    return root["start"].wrong("cannot be warm on a writable filesystem");
  }
  if (!policy.allow.subprocess || !policy.allow.native_code ||
      policy.allow.programs != std::vector<std::string>{"*"}) {
    return root["allow"].wrong("can take only sockets away on a writable filesystem");
  }
  if (policy.ceilings.of(Limit::disk_mib) > kMaxDiskMib) {
    return root["max_limits"]["disk_mib"].wrong("can be at most 4194304 on a writable filesystem");
  }
  return {};
}

Checked<> parse_filesystem(const Field& root, Policy& policy) {
  policy.is_writable = TRY(root["filesystem"].one_of({"read_only", "writable"}, "read_only")) == "writable";
  const std::vector<std::string> users =
      root["users"] ? TRY(root["users"].texts()) : std::vector<std::string>{"sandbox"};
  if (users.size() != 1 || (users.front() != "*" && users.front() != "sandbox")) {
    return root["users"].wrong(R"(must be ["sandbox"] or ["*"])");
  }
  policy.has_any_user = users.front() == "*";
  policy.images = TRY(root["images"].texts());
  if (root["snapshots"]) policy.snapshots = TRY(parse_snapshots(root["snapshots"]));
  policy.allows_debuggers = TRY(root["debuggers"].flag(false));
  if (policy.allows_debuggers && !policy.allow.native_code) {
    return root["debuggers"].wrong(
        "cannot go with an allow.native_code of false, since a debugger writes code");
  }
  if (policy.is_writable) {
    TRY(check_suits_writable(root, policy));
    policy.starts_fresh = true;
    return {};
  }
  for (const auto& [name, is_given] : {std::pair{"users", policy.has_any_user},
                                       {"images", !policy.images.empty()},
                                       {"snapshots", policy.snapshots.has_value()}}) {
    if (is_given) return root[name].wrong(R"(needs "filesystem": "writable")");
  }
  return {};
}

Checked<> cap_gvisors_stack(const Field& root, Policy& policy) {
  constexpr double kMaxMib = wire::kGvisorsMaxStackMib;
  for (const char* limits : {"limits", "max_limits"}) {
    const Field stack = root[limits]["stack_mib"];
    if (stack && stack.json() > kMaxMib) return stack.wrong("can be at most 128 under gvisor");
  }
  policy.ceilings[Limit::stack_mib] = std::min(policy.ceilings.of(Limit::stack_mib), kMaxMib);
  return {};
}

// A guest has no Landlock, on which the first two switches stand.
Checked<> fit_to_guest(const Field& root, Policy& policy) {
  const std::string problem = "cannot be enforced under " + name_of(policy.isolation);
  if (!policy.allow.native_code) return root["allow"]["native_code"].wrong(problem);
  if (policy.allow.programs != std::vector<std::string>{"*"}) {
    return root["allow"]["programs"].wrong(problem + R"(; it must be ["*"], also where subprocess is false)");
  }
  if (policy.isolation == Isolation::gvisor) return cap_gvisors_stack(root, policy);
  for (const auto& [name, is_given] :
       {std::pair{"filesystem", policy.is_writable}, {"volumes", !policy.volumes.empty()}}) {
    if (is_given) return root[name].wrong("cannot give a microvm a writable disk; gvisor can have one");
  }
  return {};
}

Checked<> parse_environment(const Field& field, Policy& policy) {
  TRY(field.has_only({"set", "allow"}));
  policy.variables = TRY(parse_variables(field["set"]));
  if (!policy.is_writable) policy.variables.merge(usual_variables());
  policy.allowed_variables = field["allow"] ? TRY(field["allow"].texts()) : std::vector<std::string>{"*"};
  return {};
}

Checked<> parse_datasets(const Field& field, Policy& policy) {
  for (const Field& dataset : TRY(field.members())) {
    if (!is_plain_name(dataset.key())) return dataset.wrong(std::string("must have ") + kPlainName);
    TRY(dataset.has_only({"path", "classification"}));
    Policy::Dataset& rules = policy.datasets[dataset.key()];
    rules.path = TRY(dataset["path"].absolute_path());
    rules.classification = TRY(parse_classification(dataset["classification"]));
  }
  return {};
}

Checked<> parse_volumes(const Field& field, Policy& policy) {
  for (const Field& volume : TRY(field.members())) {
    if (!is_plain_name(volume.key())) return volume.wrong(std::string("must have ") + kPlainName);
    TRY(volume.has_only({"size_mib", "scope", "classification"}));
    Policy::Volume& rules = policy.volumes[volume.key()];
    rules.size_mib = TRY(volume["size_mib"].whole(8, 4 * kMiB));
    rules.is_shared = TRY(volume["scope"].one_of({"caller", "shared"}, "caller")) == "shared";
    rules.classification = TRY(parse_classification(volume["classification"]));
    if (rules.classification == Classification::regulated) {
      return volume["classification"].wrong(
          "cannot be regulated, since a volume is on the disk in the clear");
    }
  }
  return {};
}

// CUDA writes to /proc, makes code at run time, and binds a Unix socket.
Checked<GpuRules> parse_gpus(const Field& field, const Policy& policy) {
  if (policy.isolation != Isolation::namespaces) {
    return field.wrong("cannot be granted under " + name_of(policy.isolation));
  }
  if (!policy.allow.native_code || !policy.allow.sockets) {
    return field.wrong("need allow.native_code and allow.sockets, without which CUDA does not start");
  }
  return GpuRules::parse(field);
}

Checked<> parse_controls(const Field& root, Policy& policy) {
  policy.max_classification = TRY(parse_classification(root["max_classification"]));
  policy.requires_signature = TRY(root["require_signature"].flag(false));
  for (const Field& item : TRY(root["approve"].items())) {
    TRY(item.text());
    policy.approve.push_back(TRY(item.one_of(
        {"run", "network", "secrets", "packages", "datasets", "volumes", "gpus", "outputs"}, {})));
  }
  return {};
}

Checked<> parse_retention(const Field& root, Policy& policy) {
  policy.retention = std::chrono::duration<double>(TRY(root["retain_s"].number(0, 1e9, 3600)));
  const std::string keeping = TRY(root["keep_results"].one_of({"none", "failed", "all"}, "none"));
  if (keeping != "none") policy.keeping = keeping == "all" ? Policy::Keeping::all : Policy::Keeping::failed;
  return {};
}

// By default one caller can use the whole host.
Checked<> parse_per_caller(const Field& field, const Budget& budget, Policy& policy) {
  constexpr double kMaxCount = 1e6;
  constexpr double kMibOfIdleSession = 8;
  const auto memory_mib = static_cast<double>(budget.memory_mib);
  const auto count = [&](const char* name, double least, double for_small_host, double for_this_host) {
    const double usual = std::clamp(for_this_host, for_small_host, kMaxCount);
    return field[name].whole(least, kMaxCount, static_cast<std::uint64_t>(usual));
  };
  TRY(field.has_only({"running", "queued", "sessions"}));
  const double jobs_in_memory = memory_mib / policy.limits.of(Limit::memory_mib);
  policy.max_running = TRY(count("running", 1, 16, std::max(4 * budget.cpus, jobs_in_memory)));
  policy.max_queued = TRY(count("queued", 0, 10'000, std::min(1000 * budget.cpus, 100'000.0)));
  policy.max_sessions = TRY(count("sessions", 0, 64, memory_mib / kMibOfIdleSession));
  policy.limits_running_calls = static_cast<bool>(field["running"]);
  return {};
}

}  // namespace

std::optional<ImageReference> ImageReference::parse(std::string_view text) {
  constexpr std::string_view kAlgorithm = "sha256:";
  const auto is_digest = [&](std::string_view digest) {
    return digest.starts_with(kAlgorithm) && is_sha256(digest.substr(kAlgorithm.size()));
  };
  if (is_digest(text)) return ImageReference{"", std::string(text)};
  const std::size_t at = text.find('@');
  ImageReference image{std::string(text.substr(0, at)),
                       at == std::string_view::npos ? "" : std::string(text.substr(at + 1))};
  if (!is_plain_name(image.name) || (text.contains('@') && !is_digest(image.digest))) return std::nullopt;
  return image;
}

Checked<Policy> parse_policy(std::string_view text, const Budget& budget) {
  const auto json = parse_json(text);
  if (!json) return refuse(Cause::invalid_json, "it is not valid JSON: " + json.error().message);
  const Field root(*json, "the policy");
  TRY(root["version"].is_version_1());
  TRY(root.has_only({"version",
                     "owner",
                     "image",
                     "start",
                     "preload",
                     "warm_up",
                     "callers",
                     "limits",
                     "max_limits",
                     "allow",
                     "env",
                     "datasets",
                     "packages",
                     "network",
                     "secrets",
                     "per_caller",
                     "session",
                     "retain_s",
                     "max_classification",
                     "require_signature",
                     "approve",
                     "filesystem",
                     "users",
                     "images",
                     "debuggers",
                     "snapshots",
                     "volumes",
                     "isolation",
                     "gpus",
                     "extends",
                     "keep_results"}));
  Policy policy;
  if (root["extends"]) policy.base = TRY(root["extends"].text());
  if (policy.base.contains('/')) return root["extends"].wrong("must be a policy's name, not a path");
  if (root["owner"]) policy.owner = TRY(root["owner"].text());
  const auto image = ImageReference::parse(TRY(root["image"].text()));
  if (!image) {
    return root["image"].wrong(R"(must be an image's name, or "NAME@sha256:" and 64 hexadecimal digits)");
  }
  policy.image = *image;
  policy.starts_fresh = TRY(root["start"].one_of({"warm", "fresh"}, "warm")) == "fresh";
  policy.preload = TRY(root["preload"].texts());
  TRY(parse_warm_up(root["warm_up"], policy));
  if (root["callers"]) policy.callers = TRY(CallerList::parse_with_names(root["callers"]));
  TRY(parse_limits(root, policy));
  policy.allow = TRY(parse_allow(root["allow"]));
  TRY(parse_filesystem(root, policy));
  TRY(parse_environment(root["env"], policy));
  TRY(parse_datasets(root["datasets"], policy));
  TRY(parse_volumes(root["volumes"], policy));
  policy.isolation = TRY(parse_isolation(root["isolation"]));
  if (policy.isolation != Isolation::namespaces) TRY(fit_to_guest(root, policy));
  if (root["gpus"]) policy.gpus = TRY(parse_gpus(root["gpus"], policy));
  policy.packages = TRY(PackageRules::parse(root["packages"]));
  policy.network = TRY(NetworkRules::parse(root["network"]));
  policy.secrets = TRY(parse_secrets(root["secrets"]));
  if (!policy.allow.sockets && (!policy.network.allow.empty() || !policy.network.allow_private.empty())) {
    return root["network"].wrong("is of no use while allow.sockets is false");
  }
  TRY(parse_controls(root, policy));
  TRY(parse_per_caller(root["per_caller"], budget, policy));
  const Field session = root["session"];
  TRY(session.has_only({"idle_s", "lifetime_s"}));
  policy.session_idle_time = std::chrono::duration<double>(TRY(session["idle_s"].number(0.001, 1e9, 600)));
  policy.session_lifetime =
      std::chrono::duration<double>(TRY(session["lifetime_s"].number(0.001, 1e9, 3600)));
  TRY(parse_retention(root, policy));
  return policy;
}

}  // namespace sandboxd
