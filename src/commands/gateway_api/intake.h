#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/codec/json.h"
#include "base/signing/keys.h"
#include "commands/gateway_api/api_error.h"

namespace sandboxd::gateway {

// A job that has been accepted, for the daemon or the fleet.
struct JobRequest {
  Json content;  // the job, or its envelope
  bool is_signed = false;
  std::function<Json(unsigned attempt)> sign_again;  // under a new nonce, where the nonce is our own
  bool streams = false;
  std::shared_ptr<const NamedToken> token;  // of its caller, unless that is the gateway itself
  bool is_heavy = false;                    // too large to write out on the event loop
};

// Checks and signs jobs, and is the one place that keeps callers to the served policies. The daemon keeps a
// named caller to its own. For any thread.
struct Intake {
  std::vector<std::string> policies;  // the first is for jobs that name none
  std::optional<PrivateKey> key;

  // A job or an envelope, by itself or as the params of job.run.
  [[nodiscard]] ApiResult<JobRequest> take_body(Json body, bool is_named = false) const;
  // If it is signed here and has no deadline, it gets one after `lifetime_s`.
  [[nodiscard]] ApiResult<JobRequest> take_job(Json job, double lifetime_s, bool is_named = false) const;
  [[nodiscard]] ApiResult<JobRequest> take_envelope(Json envelope, bool is_named) const;
};

ApiResult<Json> parse_body(std::string_view body);

}  // namespace sandboxd::gateway
