#pragma once

#include "supervisor/jobs.h"
#include "supervisor/method.h"

namespace sandboxd {

// The methods of approvers and admins.
class OperatorApi {
 public:
  // `folder` is where the switches are kept.
  OperatorApi(Services services, Jobs& jobs, int folder)
      : services_(services), jobs_(jobs), folder_(folder) {}

  std::vector<Method> methods();

 private:
  Checked<> list_approvals(const Asked& asked);
  Checked<> show_approval(const Asked& asked);
  Checked<> decide(const Asked& asked);

  Checked<> pause(const Asked& asked);
  Checked<> resume(const Asked& asked);
  Checked<> block(const Asked& asked);
  Checked<> unblock(const Asked& asked);
  Checked<> kill(const Asked& asked);
  Checked<> checkpoint(const Asked& asked) const;

  Checked<std::string> digest_of(const Field& image) const;
  void record(const Asked& asked, Json facts) const;
  void apply_switches(const std::shared_ptr<Call>& call, Json more = Json::object());
  void save_switches();

  Services services_;
  Jobs& jobs_;
  int folder_;
  std::deque<std::function<void(const Result<>&)>> awaiting_save_;
};

}  // namespace sandboxd
