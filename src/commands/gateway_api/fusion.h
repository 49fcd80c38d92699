#pragma once

#include <string>
#include <vector>

#include "base/codec/json.h"
#include "commands/gateway_api/api_error.h"
#include "commands/gateway_api/fusion_terms.h"

// SandboxFusion's POST /run_code.
namespace sandboxd::gateway::fusion {

struct Options {
  std::string language;
  std::optional<double> compile_timeout_s;  // only of a language that is compiled
  double max_run_s = 0;                     // with the compiler's time
  // How long the job may wait for its start, so that it still ends before verl gives up on the request.
  double max_wait_s = 0;
  std::vector<std::pair<std::string, std::string>> fetched;  // each name as given, and its artifact's path
};

struct Translation {
  Json job;
  Options options;
};

Checked<Translation> translate(const Json& request, const Terms& terms);
ApiResult<Json> answer(const Json& result, const Options& options);
// verl sends a request again only after a 504, and scores any other error as a failed test.
Response error_response(ApiError error);

}  // namespace sandboxd::gateway::fusion
