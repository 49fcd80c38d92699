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

const Session* open_session_of(const Task& task) {
  const auto* own = task.plan().job.is_session() ? dynamic_cast<const SessionTask*>(&task) : nullptr;
  return own != nullptr ? own->open_session() : nullptr;
}

// Null unless it waits.
const char* wait_of(const Task& task, const Session* session) {
  if (session != nullptr) return session->waiting_for();
  if (task.state() == Task::State::accepted) return "restart";  // a submitted job, while the daemon stops
  return task.state() == Task::State::outputs_held ? "approval" : task.waiting_for();
}

// Most of a long queue is such neighbours, and asking what each waits for would be most of the work.
bool waits_alike(const Task& task, const Task& other) {
  const auto is_plain = [](const Task& each) {
    return each.state() == Task::State::queued && each.demand().volumes.empty() && each.plan().job.gpus == 0;
  };
  const auto needs = [](const Demand& demand) {
    return std::tie(demand.caller, demand.policy, demand.millicpus, demand.memory_mib, demand.kind);
  };
  return is_plain(task) && is_plain(other) && needs(task.demand()) == needs(other.demand());
}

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

Json Activity::seen_by(const Caller& caller) {
  constexpr auto kLongTime = std::chrono::milliseconds(5);
  const Clock::time_point start = Clock::now();
  std::erase_if(kept_, [&](const auto& entry) { return entry.second.until < start; });
  if (const auto kept = kept_.find(caller.id()); kept != kept_.end()) return kept->second.answer;
  Json answer = describe(caller);
  if (const auto took = Clock::now() - start; took > kLongTime) {
    kept_[caller.id()] = {answer, start + (10 * took)};
  }
  return answer;
}

Json Activity::describe(const Caller& caller) const {
  Json running = Json::array();
  QueueRows queue;
  const Task* previous = nullptr;
  const char* waiting_for = nullptr;
  for (const auto& task : std::views::values(jobs_.all())) {
    if (!catalog_.may_see(caller, task->caller().id())) continue;
    const Session* session = open_session_of(*task);
    if (previous == nullptr || !waits_alike(*task, *previous)) waiting_for = wait_of(*task, session);
    previous = task.get();
    if (waiting_for != nullptr) queue.add(*task, waiting_for);
    if (const auto use = task->live_use()) running.push_back(running_row(*task, session, *use));
  }
  const Json load = jobs_.context().admission.stats();
  return {{"budget", catalog_.config.budget.to_json()},
          {"used",
           {{"cpus", load["cpus"]},
            {"memory_mib", load["memory_mib"]},
            {"disk_mib", jobs_.context().disks.used_bytes() / kMiB},
            {"gpu_grants", load["gpu_grants"]}}},
          {"running", std::move(running)},
          {"queue", queue.to_json()}};
}

}  // namespace sandboxd
