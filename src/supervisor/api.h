#pragma once

#include <memory>

#include "supervisor/audit_feed.h"
#include "supervisor/jobs.h"

namespace sandboxd {

// The methods of the socket API.
class Api {
 public:
  Api(Jobs::Services services, Jobs& jobs)
      : services_(services), jobs_(jobs), feed_(services.loop, services.audit, services.catalog) {}

  void serve(const std::shared_ptr<Call>& call, rpc::Request request);

 private:
  struct Asked {
    const std::shared_ptr<Call>& call;
    Field params;
    std::optional<Checked<Job>>& job;
    std::string& raw;
  };

  // Each answers the call, now or later, or gives a refusal.
  Checked<> run_job(const Asked& asked);
  Checked<> submit_job(const Asked& asked);
  Checked<> check_job(const Asked& asked);
  Checked<> write_to_job(const Asked& asked);
  Checked<> wait_for_job(const Asked& asked);
  Checked<> cancel_job(const Asked& asked);
  Checked<> delete_job(const Asked& asked);
  Checked<> list_jobs(const Asked& asked);
  Checked<> read_artifact(const Asked& asked);
  Checked<> subscribe(const Asked& asked);
  Checked<> give_info(const Asked& asked);
  Checked<> give_stats(const Asked& asked);
  Checked<> discover(const Asked& asked);

  Checked<const StoredJob*> find_stored(const Caller& caller, const std::string& id) const;
  Checked<> answer_from_store(const std::shared_ptr<Call>& call, const std::string& id) const;

  Jobs::Services services_;
  Jobs& jobs_;
  AuditFeed feed_;
  Clock::time_point started_ = Clock::now();
};

}  // namespace sandboxd
