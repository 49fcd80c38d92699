#include "commands/gateway/job_call.h"

#include "base/codec/text.h"

namespace sandboxd::gateway {
namespace {

// Until the answer must be on its way.
double total_time_s(const fusion::Options& options) { return options.max_wait_s + options.max_run_s + 1; }

std::string event_line(const std::string& kind, const Json& details) {
  return "{\"" + kind + "\":" + to_text(details) + "}\n";
}

bool is_heavy(const Json& result) {
  const auto size_of = [&](const char* name) { return result.at(name).get_ref<const std::string&>().size(); };
  return size_of("stdout") + size_of("stderr") > kHeavyBytes || !result.at("artifacts").empty() ||
         !result.at("displays").empty() || result.contains("cases");
}

}  // namespace

void JobCall::run_job(std::string body, bool streams) {
  prepare(
      std::move(body),
      [&intake = context_.intake, streams, is_named = token_ != nullptr](Json json) -> ApiResult<Prepared> {
        JobRequest request = TRY(intake.take_body(std::move(json), is_named));
        request.streams = request.streams || streams;
        return Prepared{std::move(request)};
      });
}

void JobCall::run_code(std::string body) {
  terms_ = context_.source.terms();
  if (terms_.is_guess) kept_body_ = body;
  send_code(std::move(body));
}

void JobCall::send_code(std::string body) {
  prepare(std::move(body),
          [&intake = context_.intake, terms = terms_,
           is_named = token_ != nullptr](const Json& json) -> ApiResult<Prepared> {
            auto [job, options] = TRY(fusion::translate(json, terms));
            JobRequest request = TRY(intake.take_job(std::move(job), total_time_s(options), is_named));
            request.streams = true;  // to be told of its start
            return Prepared{std::move(request), std::move(options)};
          });
}

void JobCall::prepare(std::string body, const Prepare& make) {
  const bool is_large = body.size() > kHeavyBytes;
  task_.run(
      is_large,
      [body = std::move(body), make]() -> ApiResult<Prepared> { return make(TRY(parse_body(body))); },
      [this, is_large](ApiResult<Prepared> prepared) {
        if (!prepared) return reply_.refuse(std::move(prepared.error()));
        prepared->request.is_heavy = is_large;
        prepared->request.token = token_;
        start(std::move(*prepared));
      });
}

void JobCall::start(Prepared prepared) {
  const bool is_retry = fusion_.has_value();
  fusion_ = std::move(prepared.options);
  streams_ = prepared.request.streams && !fusion_;
  if (fusion_ && !is_retry) limit_wait(*fusion_);
  job_ = context_.source.run(
      std::move(prepared.request),
      {[this](const std::string& kind, const Json& details) { on_progress(kind, details); },
       [this](ApiResult<Json> result) { end(std::move(result)); }});
}

// A job that has started is left to end. If it were not, a full queue would start every job too late.
void JobCall::limit_wait(const fusion::Options& options) {
  const double seconds = context_.source.reports_progress() ? options.max_wait_s : total_time_s(options);
  timer_.after(from_seconds(seconds), [this, seconds] {
    job_.reset();
    reply_.refuse(
        {Cause::queue_timeout, "the job waited " + number_text(seconds) + " s for its turn; try again"});
  });
}

void JobCall::on_progress(const std::string& kind, const Json& details) {
  timer_.cancel();
  if (streams_) reply_.send_line(event_line(kind, details), false);
}

bool JobCall::retries_after(const ApiError& refusal) {
  const std::optional<fusion::Terms> corrected = terms_.corrected_by(refusal);
  if (kept_body_.empty() || !corrected) return false;
  terms_ = *corrected;
  context_.source.correct_terms(terms_);
  release_.call([this] {
    job_.reset();
    send_code(kept_body_);
  });
  return true;
}

void JobCall::end(ApiResult<Json> result) {
  if (!result && retries_after(result.error())) return;
  std::string().swap(kept_body_);
  timer_.cancel();
  release_.call([this] { job_.reset(); });  // a slow reader holds nothing at the source
  if (!result) return reply_.refuse(std::move(result.error()));
  context_.metrics.count_job(result->at("status"));
  const bool is_large = is_heavy(*result);
  task_.run(
      is_large,
      [result = std::move(*result), options = std::move(fusion_),
       streams = streams_]() -> ApiResult<std::string> {
        if (options) return to_text(TRY(fusion::answer(result, *options))) + '\n';
        return streams ? event_line("result", result) : to_text(result) + '\n';
      },
      [this](ApiResult<std::string> text) {
        if (!text) return reply_.refuse(std::move(text.error()));
        if (streams_) return reply_.send_line(std::move(*text), true);
        reply_.send({.body = std::move(*text)});
      });
}

}  // namespace sandboxd::gateway
