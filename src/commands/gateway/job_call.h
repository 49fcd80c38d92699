#pragma once

#include "commands/gateway/deferred_call.h"
#include "commands/gateway/metrics.h"
#include "commands/gateway/offloaded_task.h"
#include "commands/gateway_api/fusion.h"
#include "commands/gateway_api/intake.h"

namespace sandboxd::gateway {

// One request that runs a job, from its body to its answer.
class JobCall final : public Operation {
 public:
  struct Context {
    EventLoop& loop;
    Source& source;
    const Intake& intake;
    Metrics& metrics;
  };

  JobCall(Context context, Reply& reply, std::shared_ptr<const NamedToken> token)
      : context_(context),
        reply_(reply),
        token_(std::move(token)),
        task_(context.loop),
        timer_(context.loop),
        release_(context.loop) {}

  void run_job(std::string body, bool streams);
  void run_code(std::string body);

 private:
  struct Prepared {
    JobRequest request;
    std::optional<fusion::Options> options;
  };
  using Prepare = std::function<ApiResult<Prepared>(Json body)>;

  void send_code(std::string body);
  void prepare(std::string body, const Prepare& make);
  void start(Prepared prepared);
  void limit_wait(const fusion::Options& options);
  void on_progress(const std::string& kind, const Json& details);
  bool retries_after(const ApiError& refusal);
  void end(ApiResult<Json> result);

  Context context_;
  Reply& reply_;
  std::shared_ptr<const NamedToken> token_;
  OffloadedTask task_;
  Timer timer_;
  DeferredCall release_;
  std::optional<fusion::Options> fusion_;  // of /run_code
  fusion::Terms terms_;
  std::string kept_body_;  // while the terms are a guess, to send it again under better ones
  bool streams_ = false;
  Work job_;
};

}  // namespace sandboxd::gateway
