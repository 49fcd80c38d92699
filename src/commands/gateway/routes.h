#pragma once

#include "commands/gateway/health.h"
#include "commands/gateway/job_call.h"
#include "commands/gateway_api/guard.h"

namespace sandboxd::gateway {

// What docs/schemas/openapi.json describes.
class Routes {
 public:
  Routes(JobCall::Context context, const Guard& guard, const Health& health, bool has_websocket);

  // Before the body is read. It may rewrite the path.
  ApiResult<> check_head(Request& request) const;
  Work serve(Request request, Reply& reply);
  // Routes differ in the statuses of their errors.
  Response error_response(std::string_view path, ApiError error);
  void count_answer(std::string_view path, int status);

 private:
  struct Route {
    bool is_post = false, needs_token = false;
    std::function<Work(Request request, Reply& reply)> serve;
  };

  Work run_job(Request request, Reply& reply);
  Work run_code(Request request, Reply& reply);
  Work open_socket(const Request& request, Reply& reply);
  Work serve_health(std::string_view if_healthy, const Request& request, Reply& reply);
  Work serve_metrics(const Request& request, Reply& reply);

  JobCall::Context context_;
  const Guard& guard_;
  const Health& health_;
  bool has_websocket_;
  std::map<std::string, Route, std::less<>> routes_;  // by path
  Clock::time_point next_warning_;
};

}  // namespace sandboxd::gateway
