#pragma once

#include <memory>
#include <optional>

#include "supervisor/run/run.h"
#include "supervisor/session/step.h"

namespace sandboxd {

// A call's result, and those who wait for it. It may outlive the session.
struct CallResult {
  Calls waiters;
  std::optional<std::string> text;

  // Answers at once if the result is there.
  static void wait_for(const std::shared_ptr<CallResult>& result, const std::shared_ptr<Call>& call);
};

// A call that is a Run: its audit events, and the delivery of its result.
class RunStep : public Step {
 public:
  RunStep(StepContext& context, const std::shared_ptr<Call>& call, Lane lane, std::uint64_t number, Plan plan,
          bool streams);

  void cancel(Ending ending) final;
  void on_session_end(Ending ending) final;
  [[nodiscard]] const std::shared_ptr<CallResult>& result() const { return result_; }

 protected:
  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] bool is_session_over() const { return is_session_over_; }
  // Null before it has begun, and once it is done.
  Run* run() { return run_.get(); }

  // The events that send the call's start and output to a caller who follows it.
  Run::Events streaming_events();
  // Starts the Run, unless that cannot be audited.
  void begin(const char* type, const Json& facts, ProcessOrder order, Run::Events events);
  // The last chance to add to the outcome.
  virtual void complete(Outcome& outcome) = 0;

 private:
  void conclude(Outcome outcome);

  std::uint64_t number_;
  Plan plan_;
  bool streams_, is_session_over_ = false;
  Clock::time_point arrived_at_ = Clock::now();
  Clock::duration queue_time_{};
  std::shared_ptr<CallResult> result_ = std::make_shared<CallResult>();
  std::unique_ptr<Run> run_;
};

}  // namespace sandboxd
