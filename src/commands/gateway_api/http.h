#pragma once

#include <map>

#include "base/http/parser.h"
#include "commands/gateway_api/tokens.h"

namespace sandboxd::gateway {

struct Request {
  std::string method, path, query;
  bool is_http_1_0 = false, keeps_alive = false;
  std::optional<std::uint64_t> length;                      // as its head says
  std::map<std::string, std::string, std::less<>> headers;  // by lower-case name; repeats are joined
  std::string body;
  std::shared_ptr<const NamedToken> token;  // once the guard has found it

  // Fails with E2BIG if the head is longer than 16 KiB.
  static std::unique_ptr<http::Parser> make_parser();
  // All but the body.
  static Result<Request> from_head(const http::Message& message);

  // As a WebSocket takes it.
  [[nodiscard]] std::string handshake() const;
  // Empty if absent.
  [[nodiscard]] std::string_view header(std::string_view name) const;
};

struct Response {
  int status = 200;
  std::string body;
  std::string type = "application/json";
  std::vector<http::Header> more_headers;

  // Without a `length`, the body follows in chunks, or else until the connection closes.
  [[nodiscard]] std::string head(std::optional<std::size_t> length, bool is_chunked, bool keeps_alive) const;
};

}  // namespace sandboxd::gateway
