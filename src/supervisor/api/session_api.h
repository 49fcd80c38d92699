#pragma once

#include <vector>

#include "supervisor/api/method.h"
#include "supervisor/jobs/intake.h"
#include "supervisor/jobs/session_task.h"

namespace sandboxd {

// The methods session.* and process.*.
class SessionApi {
 public:
  SessionApi(const Catalog& catalog, const Switches& switches, Intake& intake, const Jobs& jobs,
             const Store& store)
      : catalog_(catalog), switches_(switches), intake_(intake), jobs_(jobs), store_(store) {}

  std::vector<Method> methods();
  // Also for a job.write to the stdin of a session.exec.
  Checked<> write_to_process(const Asked& asked);

 private:
  // An admin may watch and end another caller's session, but not work in it: the audit log says whose it is.
  enum class Right : std::uint8_t { work, oversee };

  Checked<> open(const Asked& asked);
  Checked<> list(const Asked& asked);
  Checked<> take_work(const Asked& asked);
  Checked<> snapshot(const Asked& asked);
  Checked<> restore(const Asked& asked);
  Checked<> fork(const Asked& asked);
  Checked<> interrupt(const Asked& asked);
  Checked<> close(const Asked& asked);
  Checked<> resize_process(const Asked& asked);
  Checked<> signal_process(const Asked& asked);
  Checked<> wait_for_process(const Asked& asked);

  Checked<SessionTask*> find(const Caller& caller, const std::string& id, Right right,
                             const char* field) const;
  Checked<SessionTask*> find(const Asked& asked, Right right) const;
  Checked<Session::Process> find_process(const Asked& asked) const;

  const Catalog& catalog_;
  const Switches& switches_;
  Intake& intake_;
  const Jobs& jobs_;
  const Store& store_;
};

}  // namespace sandboxd
