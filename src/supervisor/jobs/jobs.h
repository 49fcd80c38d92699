#pragma once

#include <functional>
#include <map>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "supervisor/jobs/task.h"
#include "supervisor/store/replay_guard.h"

namespace sandboxd {

// Every task that has been accepted, until its result has gone out.
class Jobs {
 public:
  using ById = std::map<std::string, std::shared_ptr<Task>>;

  Jobs(const TaskContext& context, ReplayGuard& replay_guard)
      : context_(context), replay_guard_(replay_guard) {}

  [[nodiscard]] const TaskContext& context() const { return context_; }
  // Begins it, if there is room and the audit log has it.
  Checked<> accept(const std::shared_ptr<Task>& task);
  // Begins one that an earlier daemon accepted.
  void resume(const std::shared_ptr<Task>& task);

  [[nodiscard]] const ById& all() const { return tasks_; }
  // Sessions are found by their ids, which sort after those of jobs.
  [[nodiscard]] auto sessions() const {
    return std::views::values(std::ranges::subrange(tasks_.lower_bound("session_"), tasks_.end())) |
           std::views::filter([](const auto& task) { return task->state() != Task::State::finishing; });
  }
  // Null if there is none of that kind.
  template <class Kind>
  [[nodiscard]] std::shared_ptr<Kind> find(const std::string& id) const {
    const auto found = tasks_.find(id);
    return found == tasks_.end() ? nullptr : std::dynamic_pointer_cast<Kind>(found->second);
  }

  // Gives their ids.
  std::vector<std::string> stop_each(const std::function<bool(const Task&)>& is_chosen, const Ending& ending);
  // Accepts no more, and ends those that wait, or all. Call it again as more come to wait.
  void shut_down(bool stops_running);
  [[nodiscard]] bool is_shutting_down() const { return is_shutting_down_; }
  // Whether all that is left is submitted jobs that the next daemon will run.
  [[nodiscard]] bool has_shut_down() const;
  // Whether there are only idle sessions.
  [[nodiscard]] bool is_quiet() const;

 private:
  void begin(const std::shared_ptr<Task>& task);

  TaskContext context_;
  ReplayGuard& replay_guard_;
  ById tasks_;
  bool is_shutting_down_ = false;
};

}  // namespace sandboxd
