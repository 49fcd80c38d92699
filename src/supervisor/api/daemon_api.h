#pragma once

#include "supervisor/api/activity.h"
#include "supervisor/api/method.h"
#include "supervisor/jobs/approvals.h"
#include "supervisor/jobs/jobs.h"
#include "supervisor/store/layers.h"
#include "supervisor/store/switches.h"

namespace sandboxd {

// The methods that describe the daemon, and change nothing.
class DaemonApi {
 public:
  DaemonApi(const Catalog& catalog, const Switches& switches, const Jobs& jobs, const Approvals& approvals,
            const Store& store, const Layers& layers)
      : catalog_(catalog),
        switches_(switches),
        jobs_(jobs),
        approvals_(approvals),
        store_(store),
        layers_(layers) {}

  [[nodiscard]] std::vector<Method> methods();

 private:
  // Fails with what would refuse any job now.
  Checked<> check_ready() const;
  Checked<> give_info(const Asked& asked) const;
  Checked<> give_stats(const Asked& asked) const;
  Checked<> check_holds(const Caller& caller, const std::string& id) const;
  Checked<> give_load(const Asked& asked) const;

  const Catalog& catalog_;
  const Switches& switches_;
  const Jobs& jobs_;
  const Approvals& approvals_;
  const Store& store_;
  const Layers& layers_;
  Activity activity_{jobs_, catalog_};
  Clock::time_point started_ = Clock::now();
};

}  // namespace sandboxd
