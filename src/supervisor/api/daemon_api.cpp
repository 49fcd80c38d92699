#include "supervisor/api/daemon_api.h"

#include "contract/description.h"
#include "supervisor/api/discovery.h"

namespace sandboxd {
namespace {

Json last_break_of(const AuditLog& audit) {
  const std::uint64_t seq = audit.last_break();
  return seq == 0 ? Json() : Json{{"seq", seq}, {"since_start", audit.has_broken_since_start()}};
}

std::uint64_t bytes_waiting_in(const Jobs& jobs) {
  std::uint64_t bytes = 0;
  for (const auto& task : std::views::values(jobs.all())) {
    if (task->state() <= Task::State::queued) bytes += task->demand().queued_bytes;
  }
  return bytes;
}

// It has only what differs from host to host.
Checked<Plan> plan_like(const Field& params, const Caller& caller, const Catalog& catalog) {
  Job job;
  job.policy = TRY(params["policy"].text());
  if (params["image"]) job.image = TRY(params["image"].text());
  job.gpus = TRY(params["gpus"].whole(0, 1e6, 0));
  auto policy = TRY(find_policy(job.policy, caller, catalog));
  return resolve_under(std::move(job), std::move(policy), catalog.config.budget);
}

}  // namespace

std::vector<Method> DaemonApi::methods() {
  const auto discover = [](const Asked& asked) -> Checked<> {
    asked.call->answer(discovery_document());
    return {};
  };
  const auto top = [this](const Asked& asked) -> Checked<> {
    asked.call->answer(activity_.seen_by(asked.call->caller()));
    return {};
  };
  return {
      {"daemon.info", std::bind_front(&DaemonApi::give_info, this)},
      {"daemon.stats", std::bind_front(&DaemonApi::give_stats, this), {"metrics", "prometheus"}},
      {"daemon.load",
       std::bind_front(&DaemonApi::give_load, this),
       {"policy", "snapshot", "image", "gpus", "id"}},
      {"daemon.top", top},
      {"rpc.discover", discover},
  };
}

Checked<> DaemonApi::check_ready() const {
  TRY(audited(jobs_.context().audit.check_health()));
  if (jobs_.is_shutting_down()) return refuse(Cause::daemon_shutdown, "the daemon is shutting down");
  return switches_.check_not_paused();
}

Checked<> DaemonApi::give_info(const Asked& asked) const {
  const Caller& caller = asked.call->caller();
  Json policies = Json::array();
  for (const auto& [name, policy] : catalog_.policies) {
    const std::optional<CallerList>& callers = policy->rules.callers;
    if (caller.may_name(name) && (!callers || callers->has(caller) || catalog_.is_admin(caller))) {
      policies.push_back(describe(*policy));
    }
  }
  for (const auto& [name, problem] : catalog_.problems) {
    if (!caller.may_name(name)) continue;
    policies.push_back({{"name", name}, {"problem", problem.message}, {"cause", name_of(problem.cause)}});
  }
  const Checked<> ready = check_ready();
  Json info{{"version", SANDBOXD_VERSION},
            {"problem", ready ? Json() : Json(ready.error().message)},
            {"cause", ready ? Json() : Json(name_of(ready.error().cause))},
            {"caller", caller.to_json()},
            {"admin", catalog_.is_admin(caller)},
            {"approver", catalog_.is_approver(caller)},
            {"gateway", catalog_.config.gateways.has(caller)},
            {"admission", switches_.to_json()},
            {"reload_problems", catalog_.reload_problems},
            {"budget", catalog_.config.budget.to_json()},
            {"policies", policies},
            {"audit_seq", jobs_.context().audit.last_seq()},
            {"audit_break", last_break_of(jobs_.context().audit)}};
  if (const auto problem = store_.problem()) info["store_problem"] = *problem;
  asked.call->answer(info);
  return {};
}

Checked<> DaemonApi::give_stats(const Asked& asked) const {
  const TaskContext& context = jobs_.context();
  Json stats{{"uptime_s", (Clock::now() - started_) / std::chrono::seconds(1)}};
  stats.update(context.admission.stats());
  stats.update({{"sessions", std::ranges::distance(jobs_.sessions())},
                {"approvals", approvals_.size()},
                {"queued_bytes", bytes_waiting_in(jobs_)},
                {"ready", check_ready().has_value()},
                {"paused", switches_.pause_reason.has_value()}});
  stats.update(context.metrics.totals());
  Json& pools = stats["pools"] = Json::array();
  for (Json& pool : context.pools.stats()) {
    if (asked.call->caller().may_name(pool["policy"].get<std::string>())) pools.push_back(std::move(pool));
  }
  stats["store"] = {{"jobs", store_.jobs().size()}, {"bytes", store_.bytes()}};
  stats["packages"] = layers_.stats();
  stats["disk"] = {{"bytes", context.disks.used_bytes()},
                   {"snapshot_bytes", context.snapshots.bytes()},
                   {"volume_bytes", context.volumes.bytes()}};
  const auto families = [&] { return context.metrics.families(stats, catalog_, asked.call->caller()); };
  if (TRY(asked.params["prometheus"].flag(false))) {
    stats = {{"text", prometheus_text(families())}};
  } else if (TRY(asked.params["metrics"].flag(false))) {
    stats["metrics"] = families();
  }
  asked.call->answer(stats);
  return {};
}

Checked<> DaemonApi::check_holds(const Caller& caller, const std::string& id) const {
  const auto task = jobs_.find<Task>(id);
  if (task && catalog_.may_see(caller, task->caller().id())) return {};
  const auto stored = store_.jobs().find(id);
  if (stored != store_.jobs().end() && catalog_.may_see(caller, stored->second.caller)) return {};
  return id.starts_with("session_")
             ? refuse(Cause::no_such_session, "there is no session " + in_quotes(id), "/id")
             : refuse(Cause::no_such_job, "there is no job " + in_quotes(id), "/id");
}

Checked<> DaemonApi::give_load(const Asked& asked) const {
  const Caller& caller = asked.call->caller();
  const Field& params = asked.params;
  GpuDemand gpus;
  if (params["id"]) {
    TRY(check_holds(caller, TRY(params["id"].text())));
  } else {
    if (params["snapshot"]) TRY(jobs_.context().snapshots.find(caller.id(), TRY(params["snapshot"].text())));
    if (params["policy"]) gpus = GpuDemand::of(TRY(plan_like(params, caller, catalog_)));
    TRY(check_ready());
  }
  asked.call->answer({{"load", jobs_.context().admission.load(gpus)}});
  return {};
}

}  // namespace sandboxd
