#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "supervisor/admission.h"
#include "supervisor/artifacts.h"
#include "supervisor/job_input.h"
#include "supervisor/job_streams.h"
#include "supervisor/session/session.h"

namespace sandboxd {

// The life of an admitted job:
//
//   claiming -> delivering -> running -> emptying -> collecting -> ended
//
// claiming    a cell is made, or taken from the pool, and given the job's limits
// delivering  the runner places the job's files
// running     the clock runs, until the first process has exited, by itself or by stop(); or for a
//             session, Session has the cell
// emptying    every other process is killed and gone, and the rest of the output is read
// collecting  init hands over the artifacts
class Execution {
 public:
  struct Events {
    std::function<void(bool fresh)> started;
    std::function<void(const char* stream, std::string_view bytes)> output;  // optional
    std::function<void(const char* type, Json facts)> audit;
    JobInput::Asker wants_upload;
    std::function<void()> opened;  // a session takes requests
    // Once, and never from the constructor. It may destroy the execution. `refusal` is set if the job could
    // not be given a cell for a reason that its caller or the operator can mend.
    std::function<void(Outcome outcome, std::optional<Refusal> refusal)> ended;
  };

  struct Means {
    std::shared_ptr<Pool> pool;
    Demand demand;
    Grant grant;
    JobFolder folder;
    std::function<ArtifactOrder()> order_artifacts;
  };

  Execution(Services services, const std::string& id, const Plan& plan, Means means, Events events);
  // `why` completes "The job was cancelled ...".
  void cancel(const std::string& why);
  // `cause` completes "The job ...".
  void time_out(const std::string& cause);
  // Once it has ended. Null if it never had one.
  std::unique_ptr<Cell> give_up_cell() { return std::move(cell_); }
  // Null until the job has a cell.
  JobInput* input() { return input_.get(); }
  // Null for a job, and until a session has started.
  Session* session() { return session_.get(); }

 private:
  enum class State : std::uint8_t { claiming, delivering, running, emptying, collecting, ended };

  void claim();
  bool claim_again();
  void lose_cell(Cell::Loss loss, const std::string& cause);
  void deliver();
  void start(Clock::time_point when);
  void keep_watch();
  void start_session();
  [[nodiscard]] Gauge gauge() const { return Gauge::of_job(*cell_); }
  void stop(Status status, const std::string& cause = {});
  void take_exit(const wire::JobExit& exit);
  void judge(int wait_status);
  void empty(Clock::time_point give_up_at);
  void collect();
  void end();

  Services services_;
  const std::string& id_;
  const Plan& plan_;
  Means means_;
  Events events_;
  State state_ = State::claiming;
  Outcome outcome_;
  std::optional<Refusal> refusal_;
  std::optional<std::string> cancelled_collection_;
  bool is_stopped_ = false, has_started_ = false;
  std::size_t retries_ = 0;
  Clock::time_point admitted_ = Clock::now(), delivered_from_, started_;
  Timer timer_;
  std::unique_ptr<Cell> cell_;
  std::unique_ptr<JobInput> input_;
  std::unique_ptr<JobStreams> streams_;
  std::unique_ptr<Session> session_;
};

}  // namespace sandboxd
