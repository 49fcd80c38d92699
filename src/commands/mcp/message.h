#pragma once

#include "base/codec/json.h"
#include "base/codec/lines.h"

// MCP's messages. A legacy client agrees on a version once, with `initialize`. A modern one names its version
// in each request.
namespace sandboxd::mcp {

enum class Code : int {
  parse_error = -32700,
  invalid_request = -32600,
  method_not_found = -32601,
  invalid_params = -32602,
  internal_error = -32603,
  unsupported_version = -32022
};

struct RpcError {
  Json id;  // null if it could not be read
  Code code = Code::internal_error;
  std::string message;
  Json data;

  [[nodiscard]] Json response() const;
};

struct Request {
  Json id;             // null for a notification
  std::string method;  // empty for a response, since nothing was asked of the client
  Json params;
  bool is_modern = false;

  // Sets `is_modern`.
  Result<void, RpcError> check_version(bool is_initialized);
  [[nodiscard]] Json response(Json result) const;
  [[nodiscard]] Json cacheable_response(Json result) const;
  [[nodiscard]] std::unexpected<RpcError> error(Code code, std::string message) const;
};

// The one version whose clients may send an array of messages.
inline constexpr std::string_view kVersionWithBatches = "2025-03-26";
// Versions are dates, so they compare as text.
inline constexpr std::string_view kFirstVersionWithLinks = "2025-06-18";

Result<Json, RpcError> parse_line(const LineReader::Line& line);
Result<Request, RpcError> parse_request(Json message);

Result<Json, RpcError> initialize_result(const Request& request);
Json discover_result();
// For subscriptions/listen. It grants nothing, since this server sends no news.
Json acknowledgment(const Request& request);

}  // namespace sandboxd::mcp
