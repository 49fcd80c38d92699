#pragma once

#include <vector>

#include "supervisor/jobs.h"
#include "supervisor/method.h"

namespace sandboxd {

// The methods session.* and process.*.
class SessionApi {
 public:
  SessionApi(Services services, Jobs& jobs) : services_(services), jobs_(jobs) {}

  std::vector<Method> methods();
  // Also for a job.write to the stdin of a session.exec.
  Checked<> write_to_process(const Asked& asked);

 private:
  // An admin may watch and end another caller's session, but not work in it: the audit log says whose it is.
  enum class Right : std::uint8_t { work, oversee };

  Checked<> open(const Asked& asked);
  Checked<> list(const Asked& asked);
  Checked<> take_work(const Asked& asked);
  Checked<> interrupt(const Asked& asked);
  Checked<> close(const Asked& asked);
  Checked<> resize_process(const Asked& asked);
  Checked<> signal_process(const Asked& asked);
  Checked<> wait_for_process(const Asked& asked);

  Checked<JobEntry*> find(const Caller& caller, const std::string& id, Right right, const char* field) const;
  Checked<Session::Process> find_process(const Asked& asked) const;

  Services services_;
  Jobs& jobs_;
};

}  // namespace sandboxd
