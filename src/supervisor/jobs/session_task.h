#pragma once

#include <memory>

#include "supervisor/jobs/caller_task.h"
#include "supervisor/jobs/session_installs.h"
#include "supervisor/session/session.h"

namespace sandboxd {

// A caller's session. Once it is open it outlives its connection, as a submitted job does.
class SessionTask final : public CallerTask {
 public:
  SessionTask(const TaskContext& context, Store& store, Packages& packages, std::shared_ptr<Call> opener,
              Plan plan);

  Checked<> check_room() const override;
  void drain() override;
  [[nodiscard]] bool is_idle() const override;

  // Null unless it takes requests.
  [[nodiscard]] Session* open_session() const;
  // It must be open. `call` is answered with its result.
  void close(const std::shared_ptr<Call>& call);
  // It must be open.
  Checked<> restore(const std::shared_ptr<Call>& call, Plan plan);
  [[nodiscard]] Json contract() const { return plan_.contract(started_fresh_); }

 protected:
  [[nodiscard]] const char* kind() const override { return "session"; }
  [[nodiscard]] bool outlives_caller() const override { return !opener_; }
  [[nodiscard]] bool is_handed_over() const override;
  void proceed() override;
  void start_work(Grant grant) override;
  void deliver(Outcome outcome) override;

 private:
  void announce();

  std::shared_ptr<Call> opener_;  // until it is open
  std::weak_ptr<Call> closer_;
  std::optional<SessionInstalls> installs_;  // while it has a cell
  bool started_fresh_ = false;
};

}  // namespace sandboxd
