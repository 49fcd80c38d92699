#include "commands/gateway_api/intake.h"

#include <cmath>

#include "base/codec/text.h"
#include "base/signing/dsse.h"
#include "contract/field.h"
#include "contract/limits.h"

namespace sandboxd::gateway {
namespace {

constexpr double kHourS = 3600;
constexpr double kMaxLifetimeS = 6 * 24 * kHourS;  // the daemon takes 7 days

// How long a job says that it may run. Its policy is not known here, so the usual wall_s stands in for that
// of each case; the hour that is added covers a build.
Checked<double> running_time_s(const Field& job) {
  const double wall_s = TRY(job["limits"]["wall_s"].number(0, 1e9, 0));
  const Field cases = job["cases"];
  if (!cases || !cases.json().is_array()) return wall_s;
  if (const Field total_s = job["grading"]["total_s"]) return total_s.number(0, 1e9);
  // A daemon holds each nonce until its deadline, so a guess must not be a long one.
  const double each_s = wall_s > 0 ? wall_s : Limits::defaults().of(Limit::wall_s);
  return std::min(each_s * static_cast<double>(cases.json().size()), std::max(each_s, 24 * kHourS));
}

Checked<> check_unnamed(const Field& job, const std::vector<std::string>& policies) {
  const std::string policy = job["policy"] ? TRY(job["policy"].text()) : "default";
  if (std::ranges::count(policies, policy) == 0) {
    return refuse(Cause::not_in_policy,
                  "this gateway does not serve the policy " + in_quotes(policy) + "; " +
                      suggestion(policy, {policies.begin(), policies.end()}),
                  "/policy");
  }
  // All callers are one to the daemon, so each could read or replace what another has saved.
  if (job["save_as"]) {
    return job["save_as"].wrong("does not work over HTTP; save it with sbx on the daemon's host");
  }
  if (job["volumes"] && !job["volumes"].json().empty()) {
    return job["volumes"].wrong("do not work over HTTP, where all callers would share them");
  }
  return {};
}

// The rest is for the daemon to judge.
Checked<> check_job(const Json& json, const std::vector<std::string>& policies, bool is_named) {
  const Field job(json, "the job");
  if (!json.is_object()) return job.must_be("an object");
  if (!is_named) TRY(check_unnamed(job, policies));
  std::vector<Field> contents = TRY(job["files"].members());
  contents.push_back(job["stdin"]);
  for (const Field& content : contents) {
    const Field upload = content["upload"];
    if (TRY(upload.flag(false))) return upload.wrong("does not work over HTTP; put the content in the job");
  }
  return {};
}

}  // namespace

ApiResult<Json> parse_body(std::string_view body) {
  auto json = parse_json(body, nullptr, 2);  // it goes on inside a message and its params
  if (json) return std::move(*json);
  if (json.error().code == E2BIG) {
    return reject(Cause::message_too_large, "the body is too large: " + json.error().message);
  }
  return reject(Cause::invalid_json, "the body is not valid JSON: " + json.error().message);
}

ApiResult<JobRequest> Intake::take_body(Json body, bool is_named) const {
  const auto take = [this, is_named](Json content, bool is_signed) -> ApiResult<JobRequest> {
    if (is_signed) return take_envelope(std::move(content), is_named);
    const double running_s = TRY(running_time_s(Field(content, "the job")));
    return take_job(std::move(content), kHourS + running_s, is_named);
  };
  const Field params(body, "the body");
  if (!params["job"] && !params["envelope"]) {
    const bool is_signed = body.contains("payload");
    return take(std::move(body), is_signed);
  }
  TRY(params.has_only({"job", "envelope", "stream"}));
  if (params["job"] && params["envelope"]) return params["envelope"].wrong("cannot go together with job");
  const bool streams = TRY(params["stream"].flag(false));
  const bool is_signed = !params["job"];
  JobRequest request = TRY(take(std::move(body[is_signed ? "envelope" : "job"]), is_signed));
  request.streams = streams;
  return request;
}

ApiResult<JobRequest> Intake::take_job(Json job, double lifetime_s, bool is_named) const {
  if (job.is_object() && job["policy"].is_null()) job["policy"] = policies.front();
  TRY(check_job(job, policies, is_named));
  const std::chrono::seconds lifetime(std::lround(std::ceil(std::clamp(lifetime_s, 1.0, kMaxLifetimeS))));
  if (!key) return JobRequest{std::move(job)};
  if (job["deadline"].is_null()) job["deadline"] = timestamp(moment_now() + lifetime);
  const bool is_repeatable = job["nonce"].is_null();
  auto sign = [&signer = *key, lifetime, job = std::move(job)](unsigned /*attempt*/) {
    return sign_job(job, signer, lifetime);
  };
  JobRequest request{sign(0), true};
  if (is_repeatable) request.sign_again = std::move(sign);
  return request;
}

// The payload is read by the very functions that the daemon uses, so the two cannot see different policies.
ApiResult<JobRequest> Intake::take_envelope(Json envelope, bool is_named) const {
  const std::optional<std::string> payload =
      from_either_base64(TRY(Field(envelope, "the envelope")["payload"].text()));
  const Result<Json> job = payload ? parse_json(*payload) : fail("it is not base64");
  if (!job) {
    return refuse(Cause::invalid_json, "the envelope's payload is not a job: " + job.error().message,
                  "/envelope");
  }
  TRY(check_job(*job, policies, is_named));
  return JobRequest{std::move(envelope), true};
}

}  // namespace sandboxd::gateway
