#pragma once

#include <memory>

#include "supervisor/audit_feed.h"
#include "supervisor/operator_api.h"
#include "supervisor/session_api.h"

namespace sandboxd {

// The methods of the socket API.
class Api {
 public:
  Api(Services services, Jobs& jobs, int control_folder);

  void serve(const std::shared_ptr<Call>& call, rpc::Request request);

 private:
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
  static Checked<> discover(const Asked& asked);

  // Gives `take` the job, once any signature is checked.
  Checked<> with_job(const Asked& asked, std::function<void(Checked<Job>)> take) const;
  Checked<JobFolder> find_artifacts(const Caller& caller, const std::string& id) const;
  Checked<const StoredJob*> find_stored(const Caller& caller, const std::string& id) const;
  Checked<> answer_from_store(const std::shared_ptr<Call>& call, const std::string& id, bool keeps) const;

  Services services_;
  Jobs& jobs_;
  AuditFeed feed_;
  SessionApi sessions_;
  OperatorApi operators_;
  std::vector<Method> methods_;
  Clock::time_point started_ = Clock::now();
};

}  // namespace sandboxd
