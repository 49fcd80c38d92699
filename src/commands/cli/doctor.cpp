#include <sys/timerfd.h>

#include <array>

#include "base/sys/files.h"
#include "clients/cpp/rpc_stream.h"
#include "commands/cli/commands.h"
#include "commands/cli/readable.h"
#include "commands/cli/verify.h"
#include "commands/common/causes.h"
#include "commands/common/gateway_url.h"
#include "confine/cgroup_place.h"
#include "confine/landlock.h"

namespace sandboxd::cli {
namespace {

std::string setting(const std::string& name) {
  const std::string text = read_file("/proc/sys/" + name).value_or("");
  return text.substr(0, text.find('\n'));
}

void examine_kernel(Findings& findings) {
  const std::string release = setting("kernel/osrelease");
  const std::pair version{leading_number(release).value_or(0),
                          leading_number(release.substr(release.find('.') + 1)).value_or(0)};
  if (version < std::pair<std::uint64_t, std::uint64_t>{6, 1}) {
    findings.fail("kernel", release + " is too old; use Linux 6.1 or later");
  } else {
    findings.ok("kernel", release);
  }
  if (const auto ruleset = make_landlock_ruleset({}); ruleset) {
    findings.ok("Landlock", "on");
  } else {
    findings.fail("Landlock", ruleset.error().message);
  }
  if (setting("kernel/seccomp/actions_avail").contains("user_notif")) {
    findings.ok("seccomp", "on, with user notification");
  } else {
    findings.fail("seccomp", "use a kernel built with CONFIG_SECCOMP_FILTER");
  }
  if (!read_file("/proc/pressure/cpu")) {
    findings.warn("scheduling",
                  "pressure stall information is off, so work that waits holds its CPUs; boot with psi=1");
  }
  if (setting("kernel/core_pattern").starts_with('@')) {
    findings.warn("core dumps",
                  "kernel.core_pattern is a socket, which gets a crashed job's memory; use a file or a pipe");
  }
}

void examine_host(Findings& findings) {
  if (setting("user/max_user_namespaces") == "0") {
    findings.fail("namespaces", "user namespaces are off; run: sudo sysctl user.max_user_namespaces=16384");
  } else {
    findings.ok("namespaces", "user namespaces are on");
  }
  if (const auto places = own_cgroup_places(); places) {
    findings.ok("cgroups", places->memory.unified ? "v2" : "hybrid (v1 controllers)");
  } else {
    findings.fail("cgroups", places.error().message);
  }
}

// Whether its module is loaded, or could be.
bool has_overlayfs() {
  return read_file("/proc/filesystems").value_or("").contains("\toverlay\n") ||
         exists("/lib/modules/" + setting("kernel/osrelease") + "/kernel/fs/overlayfs");
}

// Only policies with a writable root need these, so their lack is no failure yet.
void examine_disks(Findings& findings) {
  constexpr const char* kSubject = "writable roots";
  const auto has_mkfs = [](const char* folder) { return exists(std::string(folder) + "/mkfs.ext4"); };
  const std::array<std::pair<bool, const char*>, 3> needs{
      {{exists("/dev/loop-control"), "they need loop devices; run: sudo modprobe loop"},
       {has_overlayfs(), "they need a kernel built with CONFIG_OVERLAY_FS"},
       {std::ranges::any_of(std::array{"/usr/sbin", "/sbin"}, has_mkfs),
        "they need mkfs.ext4; install e2fsprogs"}}};
  for (const auto& [is_met, cure] : needs) {
    if (!is_met) findings.warn(kSubject, cure);
  }
  if (std::ranges::all_of(needs, [](const auto& need) { return need.first; })) {
    findings.ok(kSubject, "loop devices, overlayfs and mkfs.ext4 are there");
  }
}

// What usually lies behind a cell that cannot be made.
std::string setup_hint() {
  if (setting("kernel/apparmor_restrict_unprivileged_userns") == "1") {
    return "; AppArmor restricts user namespaces here: give sandboxd a profile with the rule `userns,`";
  }
  return "; in a container, sandboxd needs --privileged, and a cgroup tree that it can write";
}

// `outcome` is a result or an error.
std::string with_hint(const Json& outcome) {
  return outcome["message"].get<std::string>() +
         (has_cause(outcome, Cause::setup_failed) ? setup_hint() : "");
}

constexpr const char* kNotTried = "not tried, since its jobs need a signature or an approval";

bool waits_for_a_person(const Json& policy) {
  const Json approved = policy.value("approve", Json::array());
  return policy.value("require_signature", false) ||
         std::ranges::any_of(approved, [](const Json& name) { return name == "run" || name == "outputs"; });
}

// A daemon that hangs must not hang its check.
Result<Json> call_within(Client& client, time_t seconds, const std::string& method, const Json& params) {
  const Fd timer = TRY(own(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "make a timer"));
  const itimerspec patience{.it_value = {.tv_sec = seconds}};
  TRY(check(::timerfd_settime(timer.get(), 0, &patience, nullptr), "set a timer"));
  const std::int64_t request = client.send(method, params);
  while (std::optional<Json> message = client.receive({timer.get()})) {
    const Json id = message->value("id", Json());
    // An error without an id refuses the whole connection.
    if (id == request || (id.is_null() && message->contains("error"))) return result_of(std::move(*message));
  }
  return fail("no answer to " + method + " in " + std::to_string(seconds) + " s");
}

// The configuration, the store and the audit log, by the answer to daemon.info.
void examine_files(const Json& info, Findings& findings) {
  for (const Json& problem : info["reload_problems"]) findings.fail("reload", problem);
  if (info.contains("store_problem")) findings.fail("store", info["store_problem"]);
  const Json last_break = info.value("audit_break", Json());
  if (last_break.is_null()) return;
  const std::string text =
      "it was broken before event " + last_break["seq"].dump() + "; run: sudo sbx audit verify";
  last_break["since_start"] == true ? findings.fail("audit log", text) : findings.warn("audit log", text);
}

// What all of the doctor's jobs have.
Json job_under(const std::string& policy, const std::string& image = {}) {
  Json job{{"policy", policy}, {"labels", {{"from", "sbx doctor"}}}};
  if (!image.empty()) job["image"] = image;
  return job;
}

// `policy` is as daemon.info lists it.
void warn_if_emulated(const Json& policy, Findings& findings) {
  if (!policy.value("emulated", false)) return;
  findings.warn("policy " + policy["name"].get<std::string>(),
                std::string(kEmulationWarning) + "; take microvm.emulate out of the configuration");
}

// A shipped policy whose image or runtime nobody wanted is no fault.
bool is_merely_unused(const ClientError& error) {
  return has_cause(error.json(), Cause::image_not_built) || has_cause(error.json(), Cause::runtime_missing) ||
         error.reason() == "unauthorized";
}

void try_cell(Client& client, Json job, bool is_needed, Findings& findings) {
  const std::string subject = "policy " + job["policy"].get<std::string>();
  try {
    job["code"] = "import os; print(os.getuid())";
    const Result<Json> answer = call_within(client, 120, "job.run", {{"job", job}});
    if (!answer) return findings.fail(subject, answer.error().message + "; see what waits with: sbx ps");
    const Json& result = *answer;
    const Json& contract = result["contract"];
    const std::string tier = contract.contains("isolation") ? ", under " + isolation_of(contract) : "";
    // An image needs no Python to be of use there, and only a whole cell can find that it has none.
    if (contract.value("filesystem", "") == "writable") {
      if (has_cause(result, Cause::python_missing)) {
        return findings.ok(subject, "made a whole cell on a writable root" + tier +
                                        ", for commands: its image has no Python");
      }
      if (result["status"] == "ok") {
        return findings.ok(subject, "ran a job in a whole cell, on a writable root" + tier);
      }
    }
    if (result["stdout"] != "1000\n") return findings.fail(subject, with_hint(result));
    findings.ok(subject,
                "ran a job in a whole cell, on Python " + contract["python"].get<std::string>() + tier);
  } catch (const ClientError& error) {
    if (!is_needed && is_merely_unused(error)) return findings.warn(subject, error.what());
    findings.fail(subject, with_hint(error.json()));
  }
}

// nvidia-smi works in many a sandbox in which CUDA does not, so only a kernel shows anything.
void try_gpu(Client& client, const Json& policy, Findings& findings) {
  const Json gpus = policy.value("gpus", Json());
  if (gpus.is_null()) return;
  const std::string subject = "GPUs of " + policy["name"].get<std::string>();
  if (gpus["problem"].is_string()) findings.fail(subject, gpus["problem"]);
  if (gpus["devices"].empty()) return;
  const Result<std::string> code = read_file(install_prefix().value_or("") + "/share/sandboxd/cuda_check.py");
  if (!code) return findings.fail(subject, code.error().message);
  Json job = job_under(policy["name"]);
  job.update({{"code", *code}, {"gpus", 1}, {"deadline", timestamp(moment_now() + std::chrono::minutes(1))}});
  try {
    const Json result = client.call("job.run", {{"job", job}});
    const Json& name = result["contract"]["gpus"].at(0)["name"];
    if (name.is_null()) return findings.warn(subject, "not tried, since none became free in a minute");
    if (!name.get<std::string>().contains("nvidia") || has_cause(result, Cause::python_missing)) {
      return findings.warn(
          subject, "made a cell with " + in_words(name) + "; a kernel needs NVIDIA's driver and Python");
    }
    if (result["status"] == "ok") return findings.ok(subject, "ran a CUDA kernel on " + in_words(name));
    const Json& exception = result["exception"];
    findings.fail(subject,
                  in_words(name) + ": " + in_words((exception.is_null() ? result : exception)["message"]));
  } catch (const ClientError& error) {
    is_merely_unused(error) ? findings.warn(subject, error.what()) : findings.fail(subject, error.what());
  }
}

void run_probes(Client& client, const Json& policy, Json job, Findings& findings) {
  if (policy.value("isolation", "namespaces") != "namespaces") findings.ok("isolation", isolation_of(policy));
  const Result<> verified = verify_boundary(client, policy, std::move(job), findings);
  if (!verified) findings.fail("probes", verified.error().message);
}

std::string shown_socket(const std::string& socket) {
  const Result<GatewayUrl> gateway = GatewayUrl::parse(socket);
  return gateway ? gateway->shown() : socket;
}

void examine_daemon(const DaemonOptions& daemon, const DoctorOptions& options, Findings& findings) try {
  const auto connection = Daemon::reach(daemon);
  if (!connection) return findings.fail("daemon", connection.error().message);
  Client& client = (*connection)->client();
  // A private daemon has yet to start.
  const Result<Json> answer = call_within(client, daemon.standalone ? 120 : 5, "daemon.info", Json::object());
  if (!answer) return findings.fail("daemon", answer.error().message + "; it is stopped or overloaded");
  const Json& info = *answer;
  findings.ok("daemon", "sandboxd " + info["version"].get<std::string>() +
                            (daemon.standalone ? ", started for this check"
                                               : " on " + shown_socket((*connection)->socket())) +
                            ", with " + info["budget"]["cpus"].dump() + " CPUs and " +
                            info["budget"]["memory_mib"].dump() + " MiB for jobs");
  examine_files(info, findings);
  if (const Json problem = info.value("problem", Json()); problem.is_string()) {
    return findings.fail("jobs", problem);
  }
  const std::string chosen = options.policy.empty() && options.verifies ? "default" : options.policy;
  Json rules = Json::object();
  for (const Json& policy : info["policies"]) {
    if (policy["name"] == chosen) rules = policy;
  }
  warn_if_emulated(rules, findings);
  if (waits_for_a_person(rules)) return findings.warn("policy " + chosen, kNotTried);
  if (!chosen.empty()) try_gpu(client, rules, findings);
  if (options.verifies) return run_probes(client, rules, job_under(chosen, options.image), findings);
  if (!options.policy.empty()) return try_cell(client, job_under(chosen, options.image), true, findings);
  if (info["policies"].empty()) {
    findings.fail("policies", "there are none; put default.json in the policy folder");
  }
  for (const Json& policy : info["policies"]) {
    warn_if_emulated(policy, findings);
    if (waits_for_a_person(policy)) {
      findings.warn("policy " + policy["name"].get<std::string>(), kNotTried);
    } else {
      try_cell(client, job_under(policy["name"]), policy["name"] == "default", findings);
      try_gpu(client, policy, findings);
    }
  }
} catch (const ClientError& error) {
  // A private daemon that hangs up has failed to start.
  const bool has_not_started = daemon.standalone && has_cause(error.json(), Cause::daemon_unreachable);
  findings.fail("daemon", error.what() + (has_not_started ? setup_hint() : ""));
}

}  // namespace

Result<int> doctor(DaemonOptions daemon, const DoctorOptions& options) {
  Findings findings;
  if (!daemon.standalone && GatewayUrl::is_meant(daemon.socket)) {
    examine_daemon(daemon, options, findings);  // this host has no part in it
    return findings.show();
  }
  examine_kernel(findings);
  examine_host(findings);
  examine_disks(findings);
  if (!daemon.standalone && ::geteuid() == 0 && !exists(daemon.socket)) {
    findings.warn("socket",
                  "no daemon is listening on " + daemon.socket + "; start sandboxd, or use --standalone");
    daemon.standalone = true;
  }
  examine_daemon(daemon, options, findings);
  return findings.show();
}

}  // namespace sandboxd::cli
