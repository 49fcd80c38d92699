#include "supervisor/api/activity.h"

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "supervisor/jobs/session_task.h"

namespace sandboxd {
namespace {

// A queue can be 200,000 long, so tasks that wait alike share a row.
class QueueRows {
 public:
  void add(const Task& task, const char* waiting_for) {
    Row& row = rows_[{task.caller().id(), task.plan().job.policy, waiting_for}];
    if (row.count++ == 0 || task.accepted_at() < row.oldest->accepted_at()) row.oldest = &task;
  }

  [[nodiscard]] Json to_json() const {
    Json rows = Json::array();
    for (const auto& [key, row] : rows_) {
      const auto& [caller, policy, waiting_for] = key;
      rows.push_back({{"waiting_for", waiting_for},
                      {"count", row.count},
                      {"policy", policy},
                      {"caller", row.oldest->caller().to_json()},
                      {"oldest", row.oldest->id()},
                      {"accepted", timestamp(row.oldest->accepted_at())}});
    }
    return rows;
  }

 private:
  struct Row {
    std::size_t count = 0;
    const Task* oldest = nullptr;
  };
  std::map<std::tuple<CallerId, std::string_view, std::string_view>, Row> rows_;
};

const char* activity_of(const Task& task, const Session* session) {
  if (task.state() == Task::State::starting) return "starting";
  if (session == nullptr) return "running";
  if (session->waiting_for() != nullptr) return "waiting";
  return session->is_busy() ? "busy" : "idle";
}

Json running_row(const Task& task, const Session* session, const LiveUse& use) {
  const Plan& plan = task.plan();
  Json gpus = Json::array();
  for (const std::size_t index : plan.gpus) gpus.push_back(plan.policy->listing.gpus.at(index).name);
  Json row = summary_of(task.id(), task.caller(), task.accepted_at(), plan.job);
  row.erase("status");
  row["state"] = activity_of(task, session);
  row.update(use.to_json());
  row.update({{"memory_mib", plan.memory_mib()}, {"gpus", std::move(gpus)}});
  return row;
}

}  // namespace

Json describe_activity(const Jobs& jobs, const Catalog& catalog, const Caller& caller) {
  Json running = Json::array();
  QueueRows queue;
  for (const auto& task : std::views::values(jobs.all())) {
    if (!catalog.may_see(caller, task->caller().id())) continue;
    const auto* of_session = dynamic_cast<const SessionTask*>(task.get());
    const Session* session = of_session != nullptr ? of_session->open_session() : nullptr;
    const char* waiting_for = session != nullptr ? session->waiting_for() : task->waiting_for();
    if (task->state() == Task::State::outputs_held) waiting_for = "approval";
    if (waiting_for != nullptr) queue.add(*task, waiting_for);
    if (const auto use = task->live_use()) running.push_back(running_row(*task, session, *use));
  }
  const Json load = jobs.context().admission.stats();
  return {{"budget", catalog.config.budget.to_json()},
          {"used",
           {{"cpus", load["cpus"]},
            {"memory_mib", load["memory_mib"]},
            {"disk_mib", jobs.context().disks.used_bytes() / kMiB},
            {"gpu_grants", load["gpu_grants"]}}},
          {"running", std::move(running)},
          {"queue", queue.to_json()}};
}

}  // namespace sandboxd
