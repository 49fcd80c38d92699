#pragma once

#include "supervisor/api/method.h"
#include "supervisor/jobs/approvals.h"
#include "supervisor/jobs/jobs.h"
#include "supervisor/store/switches.h"

namespace sandboxd {

// The methods of approvers and admins.
class OperatorApi {
 public:
  // `folder` is where the switches are kept. `on_switched` puts a change of them in force.
  // `reload` reads the operator's files again, and then calls back.
  OperatorApi(const Catalog& catalog, Jobs& jobs, Approvals& approvals, Switches& switches, int folder,
              std::function<void()> on_switched, std::function<void(Callback)> reload)
      : catalog_(catalog),
        jobs_(jobs),
        approvals_(approvals),
        switches_(switches),
        folder_(folder),
        on_switched_(std::move(on_switched)),
        reload_(std::move(reload)) {}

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
  Checked<> reload(const Asked& asked) const;
  Checked<> checkpoint(const Asked& asked) const;

  Checked<std::string> digest_of(const Field& image) const;
  void record(const Asked& asked, Json facts) const;
  void apply_switches(const std::shared_ptr<Call>& call, Json more = Json::object());
  void save_switches();

  const Catalog& catalog_;
  Jobs& jobs_;
  Approvals& approvals_;
  Switches& switches_;
  int folder_;
  std::function<void()> on_switched_;
  std::function<void(Callback)> reload_;
  AuditLog& audit_ = jobs_.context().audit;
  std::deque<std::function<void(const Result<>&)>> awaiting_save_;
};

}  // namespace sandboxd
