#include "commands/gateway/routes.h"

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "commands/bridge/bridge.h"
#include "contract/field.h"

namespace sandboxd::gateway {
namespace {

// The OpenAPI description, and beside it the schemas that it refers to.
constexpr std::array kDocuments{
#include "documents.inc"
};

constexpr std::string_view kRunCode = "/run_code";

// Without what may quote the job.
std::string summary_of(const ApiError& error) {
  const std::vector<std::string> steps = split(error.field, '/');
  if (steps.empty() || !is_plain_name(steps.front())) return error.reason;
  return error.reason + " at " + (steps.front() == "limits" ? error.field : "/" + steps.front());
}

}  // namespace

Routes::Routes(JobCall::Context context, const Guard& guard, const Health& health, bool has_websocket)
    : context_(context), guard_(guard), health_(health), has_websocket_(has_websocket) {
  routes_["/v1/jobs"] = {true, true, std::bind_front(&Routes::run_job, this)};
  routes_[std::string(kRunCode)] = {true, true, std::bind_front(&Routes::run_code, this)};
  routes_[std::string(kSocketRoute)] = {false, true, std::bind_front(&Routes::open_socket, this)};
  routes_["/metrics"] = {false, true, std::bind_front(&Routes::serve_metrics, this)};
  routes_["/healthz"] = {false, false, std::bind_front(&Routes::serve_health, this, R"({"status":"ok"})")};
  routes_["/v1/ping"] = {false, false, std::bind_front(&Routes::serve_health, this, R"("pong")")};
  for (const auto& document : kDocuments) {
    routes_[document.first].serve = [text = document.second](const Request& /*request*/, Reply& reply) {
      reply.send({.body = text});
      return nullptr;
    };
  }
}

// No message quotes the path, which may hold a token in the wrong place.
ApiResult<> Routes::check_head(Request& request) const {
  const std::string token = Guard::take_token(request.path);
  const auto route = routes_.find(request.path);
  TRY(guard_.check(request, token, route == routes_.end() || route->second.needs_token));
  if (route == routes_.end()) {
    return reject(Cause::no_such_route, "there is no such route; /openapi.json lists them");
  }
  const bool is_post = route->second.is_post;
  if (is_post ? request.method != "POST" : request.method != "GET" && request.method != "HEAD") {
    return reject(Cause::invalid_http, route->first + " takes " + (is_post ? "POST" : "GET"), 405);
  }
  return {};
}

Work Routes::serve(Request request, Reply& reply) {
  const Route& route = routes_.at(request.path);
  return route.serve(std::move(request), reply);
}

Response Routes::error_response(std::string_view path, ApiError error) {
  // verl shows its user only the status, and scores on.
  if (path == kRunCode && Clock::now() >= next_warning_) {
    next_warning_ = Clock::now() + std::chrono::seconds(10);
    log::warning("refusing requests to /run_code: " + printable(summary_of(error)));
  }
  Response response = path == kRunCode ? fusion::error_response(std::move(error)) : error.response();
  if (response.status == 405) {
    response.more_headers = {{"Allow", routes_.at(std::string(path)).is_post ? "POST" : "GET, HEAD"}};
  }
  return response;
}

void Routes::count_answer(std::string_view path, int status) {
  context_.metrics.count_answer(routes_.contains(path) ? path : "other", status);
}

Work Routes::run_job(Request request, Reply& reply) {
  const bool streams = request.query == "stream=true";
  if (!streams && !request.query.empty() && request.query != "stream=false") {
    reply.refuse({Cause::invalid_http, "the query can only be stream=true or stream=false"});
    return nullptr;
  }
  auto call = std::make_shared<JobCall>(context_, reply, request.token);
  call->run_job(std::move(request.body), streams);
  return call;
}

Work Routes::run_code(Request request, Reply& reply) {
  auto call = std::make_shared<JobCall>(context_, reply, request.token);
  call->run_code(std::move(request.body));
  return call;
}

Work Routes::open_socket(const Request& request, Reply& reply) {
  if (!has_websocket_) {
    reply.refuse(
        {Cause::no_such_route, "this gateway does not carry the socket API; see sbx serve --websocket"});
    return nullptr;
  }
  if (!request.token) {
    reply.refuse({Cause::wrong_token, "the socket API needs a named token, and this is the shared one", 401});
    return nullptr;
  }
  if (http::lower_case(request.header("upgrade")) != "websocket" || request.method != "GET") {
    reply.refuse({Cause::invalid_http, "this route takes only a WebSocket's handshake"});
    return nullptr;
  }
  return context_.source.open_socket(*request.token, request.handshake(), reply);
}

Work Routes::serve_health(std::string_view if_healthy, const Request& /*request*/, Reply& reply) {
  if (health_.is_healthy()) {
    reply.send({.body = std::string(if_healthy) + '\n'});
  } else {
    reply.refuse({Cause::daemon_unreachable, "jobs cannot run now; the gateway's log says why"});
  }
  return nullptr;
}

// A source that hangs is not waited for, since that is when metrics matter most.
Work Routes::serve_metrics(const Request& request, Reply& reply) {
  const auto send = [this, &reply](const std::string& of_source) {
    reply.send({.body = context_.metrics.text(health_.is_healthy()) + of_source,
                .type = "text/plain; version=0.0.4; charset=utf-8"});
  };
  if (health_.is_healthy()) return context_.source.read_metrics(request.token.get(), send);
  send("");
  return nullptr;
}

}  // namespace sandboxd::gateway
