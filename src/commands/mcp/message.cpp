#include "commands/mcp/message.h"

#include <algorithm>
#include <array>

#include "base/codec/text.h"

namespace sandboxd::mcp {
namespace {

constexpr std::string_view kModern = "2026-07-28";
constexpr std::string_view kNewestLegacy = "2025-11-25";
// But for batches and resource links, the legacy versions differ only in fields that an older client ignores.
constexpr std::array<std::string_view, 5> kVersions{kModern, kNewestLegacy, "2025-06-18", kVersionWithBatches,
                                                    "2024-11-05"};

constexpr const char* kVersionKey = "io.modelcontextprotocol/protocolVersion";
constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";

bool is_supported(std::string_view version) { return std::ranges::count(kVersions, version) > 0; }

bool is_id(const Json& id) { return id.is_string() || id.is_number_integer(); }

// Null if `holder` has none, or is no object.
Json member(const Json& holder, const char* key) { return holder.contains(key) ? holder[key] : Json(); }

Json server_info() { return {{"name", "sandboxd"}, {"version", SANDBOXD_VERSION}}; }

Json introduction(const std::string& where) {
  return {{"capabilities", {{"tools", Json::object()}}},
          {"instructions", "These tools work in " + where +
                               ", which keeps its variables, files and processes "
                               "between calls. It cannot see the user's own files."}};
}

}  // namespace

Json RpcError::response() const {
  Json response{{"jsonrpc", "2.0"}};
  if (is_id(id)) response["id"] = id;  // MCP, unlike JSON-RPC, has no null id
  response["error"] = {{"code", static_cast<int>(code)}, {"message", message}};
  if (!data.is_null()) response["error"]["data"] = data;
  return response;
}

Result<void, RpcError> Request::check_version(bool is_initialized) {
  const Json meta = member(params, "_meta");
  const Json version = member(meta, kVersionKey);
  if (version.is_null() && (is_initialized || method == "ping")) return {};
  if (!version.is_string()) {
    return error(Code::invalid_params,
                 std::string("give the string ") + kVersionKey + " in _meta, or send initialize first");
  }
  const std::string name = version;
  if (!is_supported(name)) {
    return std::unexpected(RpcError{id, Code::unsupported_version,
                                    "the protocol version " + in_quotes(name) + " is not supported",
                                    Json{{"supported", kVersions}, {"requested", name}}});
  }
  is_modern = name == kModern;
  if (is_modern && !member(meta, kCapabilitiesKey).is_object()) {
    return error(Code::invalid_params, std::string("give the object ") + kCapabilitiesKey + " in _meta");
  }
  return {};
}

Json Request::response(Json result) const {
  if (is_modern) {
    result["resultType"] = "complete";
    result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
  }
  return {{"jsonrpc", "2.0"}, {"id", id}, {"result", std::move(result)}};
}

// A policy can change at any time, and depends on who asks.
Json Request::cacheable_response(Json result) const {
  if (is_modern) result.update({{"ttlMs", 0}, {"cacheScope", "private"}});
  return response(std::move(result));
}

std::unexpected<RpcError> Request::error(Code code, std::string message) const {
  return std::unexpected(RpcError{id, code, std::move(message)});
}

Result<Json, RpcError> parse_line(const LineReader::Line& line) {
  Request request;
  auto parsed = parse_json(line.text, &request.id);
  if (line.is_too_long) {
    return request.error(Code::invalid_request, "the message is longer than the 64 MiB that one can be");
  }
  if (!parsed) return request.error(Code::parse_error, parsed.error().message);
  return std::move(*parsed);
}

Result<Request, RpcError> parse_request(Json message) {
  Request request;
  request.id = member(message, "id");
  if (!message.contains("method") && (message.contains("result") || message.contains("error"))) {
    return Request{};
  }
  if (member(message, "jsonrpc") != "2.0" || !member(message, "method").is_string()) {
    return request.error(Code::invalid_request,
                         R"(a message must be one object with "jsonrpc": "2.0" and a method)");
  }
  if (message.contains("id") && !is_id(request.id)) {
    return request.error(Code::invalid_request, "an id must be a string or an integer");
  }
  request.method = message["method"];
  request.params = std::move(message["params"]);
  return request;
}

Result<Json, RpcError> initialize_result(const Request& request) {
  const Json asked = member(request.params, "protocolVersion");
  if (!asked.is_string()) return request.error(Code::invalid_params, "protocolVersion must be a string");
  const std::string name = asked;
  Json result{{"protocolVersion", is_supported(name) && name != kModern ? name : kNewestLegacy},
              {"serverInfo", server_info()}};
  result.update(introduction("one isolated Linux sandbox"));
  return result;
}

Json discover_result() {
  Json result{{"supportedVersions", kVersions}};
  result.update(introduction("the isolated Linux sandbox that each call names"));
  return result;
}

Json acknowledgment(const Request& request) {
  return {{"jsonrpc", "2.0"},
          {"method", "notifications/subscriptions/acknowledged"},
          {"params",
           {{"_meta", {{"io.modelcontextprotocol/subscriptionId", request.id}}},
            {"notifications", Json::object()}}}};
}

}  // namespace sandboxd::mcp
