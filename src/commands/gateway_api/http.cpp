#include "commands/gateway_api/http.h"

#include "base/sys/files.h"

namespace sandboxd::gateway {

std::unique_ptr<http::Parser> Request::make_parser() {
  return http::Parser::make(http::Parser::Kind::request, {.head_bytes = 16 * kKiB});
}

Result<Request> Request::from_head(const http::Message& message) {
  const http::Head& head = message.head;
  const std::size_t mark = std::min(head.target.find('?'), head.target.size());
  Request request{.method = head.method,
                  .path = head.target.substr(0, mark),
                  .query = head.target.substr(std::min(mark + 1, head.target.size())),
                  .is_http_1_0 = head.is_http_1_0,
                  .keeps_alive = message.keeps_alive && !head.is_http_1_0,
                  .length = message.length};
  for (const auto& [name, value] : head.headers) {
    const auto [header, is_new] = request.headers.try_emplace(http::lower_case(name));
    header->second.append(is_new ? "" : ", ").append(value);
  }
  // Beast would take the body for the next request, where a proxy in front of us might not.
  const auto coding = request.headers.find("transfer-encoding");
  if (coding != request.headers.end() && http::lower_case(coding->second) != "chunked") {
    return fail("the only Transfer-Encoding is chunked");
  }
  return request;
}

std::string Request::handshake() const {
  http::Head head{.method = method, .target = path};
  for (const char* name : {"host", "connection", "upgrade", "sec-websocket-key", "sec-websocket-version"}) {
    head.headers.push_back({name, std::string(header(name))});
  }
  return head.text();
}

std::string_view Request::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::string Response::head(std::optional<std::size_t> length, bool is_chunked, bool keeps_alive) const {
  http::Head head{
      .status = status,
      .reason = http::reason_phrase(status),
      .headers = {
          {"Content-Type", type}, {"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}}};
  head.headers.insert(head.headers.end(), more_headers.begin(), more_headers.end());
  head.add_framing(length, is_chunked);
  if (!keeps_alive) head.headers.push_back({"Connection", "close"});
  return head.text();
}

}  // namespace sandboxd::gateway
