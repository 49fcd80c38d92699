#pragma once

#include <array>
#include <optional>

#include "contract/session_call.h"
#include "supervisor/gauge.h"
#include "supervisor/output_pipe.h"
#include "supervisor/session/step.h"

namespace sandboxd {

// A call's result, and those who wait for it. It may outlive the session.
struct Awaited {
  std::vector<std::shared_ptr<Call>> waiters;
  std::optional<std::string> text;

  // Answers at once if the result is there.
  static void add_waiter(const std::shared_ptr<Awaited>& awaited, const std::shared_ptr<Call>& call);
};

// A call that runs code: its audit events, limits on time, output, and result.
class MeteredStep : public Step {
 public:
  MeteredStep(Stage& stage, const std::shared_ptr<Call>& call, Lane lane, std::uint64_t number, Plan plan,
              bool streams);

  void cancel(const std::string& why) final;
  void take_session_end(Status status, const std::string& cause) final;
  void finish() final;

  [[nodiscard]] const std::shared_ptr<Awaited>& awaited() const { return awaited_; }

 protected:
  // Gives false, and refuses the call, if it cannot be audited.
  bool begin(const char* type, const Json& facts);
  // Gives the cell's ends of the pipes for stdout and stderr.
  Result<std::vector<Fd>> open_pipes();
  void read_from(std::size_t stream, Fd source);
  void resume_output();
  virtual OutputPipe::Events output_events();

  void run_clock();
  void pause_clock();
  // Without a limit from here on.
  void stop_watching() { timer_.cancel(); }
  void tell_start();

  // The first cause wins.
  void stop(Status status, const std::string& cause = {});
  [[nodiscard]] bool is_stopped() const { return is_stopped_; }
  // Ends what has been started. Gives false if there is nothing.
  virtual bool halt() = 0;

  void judge(const ProcessEnd& end);
  void judge_exit(int exit_code);
  // With a refusal in place of the result, if there is one.
  void conclude(std::optional<Refusal> refusal = {});
  // Lets go of all that refers to the plan or the outcome.
  virtual void wind_up(bool is_refused) = 0;

  std::uint64_t number_;
  Plan plan_;
  Outcome outcome_;
  Timer timer_;

 private:
  void keep_watch();
  void measure();

  bool streams_, is_stopped_ = false;
  std::shared_ptr<Awaited> awaited_ = std::make_shared<Awaited>();
  std::optional<Gauge> gauge_;
  Clock::time_point arrived_ = Clock::now();
  std::optional<Clock::time_point> running_since_;
  std::array<Watch, 2> sources_;
  std::array<std::optional<OutputPipe>, 2> pipes_;
};

}  // namespace sandboxd
