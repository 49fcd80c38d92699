// The HTTP that the proxy and the gateway read, and what the gateway makes of a body.

#include <functional>

#include "base/websocket/websocket.h"
#include "commands/gateway_api/fusion.h"
#include "commands/gateway_api/guard.h"
#include "commands/gateway_api/intake.h"
#include "targets.h"

namespace sandboxd {
namespace {

using MakeParser = std::function<std::unique_ptr<http::Parser>()>;
using HttpKind = http::Parser::Kind;

struct ParsedHttp {
  http::Message message;
  std::size_t size = 0;  // on the wire
};

std::optional<ParsedHttp> parse_in_pieces(const MakeParser& make, std::string_view bytes, std::size_t piece) {
  const auto parser = make();
  std::string unread;
  std::size_t fed = 0;
  while (fed < bytes.size() && !parser->is_complete()) {
    const std::string_view next = bytes.substr(fed, piece);
    unread += next;
    fed += next.size();
    const bool had_head = parser->has_head();
    if (!parser->feed(unread)) return std::nullopt;
    if (parser->has_head() != had_head && !parser->feed(unread)) return std::nullopt;
  }
  if (!parser->finish()) return std::nullopt;
  return ParsedHttp{std::move(parser->message), fed - unread.size()};
}

// Every way to split the bytes gives the same message, which ends at the same place; or none does.
std::optional<ParsedHttp> parse_however_split(const MakeParser& make, std::string_view bytes) {
  auto whole = parse_in_pieces(make, bytes, bytes.size());
  for (const std::size_t piece : {std::size_t{1}, 2 + (bytes.size() % 61)}) {
    const auto split = parse_in_pieces(make, bytes, piece);
    require(split.has_value() == whole.has_value());
    if (!split || !whole) continue;
    require(split->size == whole->size && split->message.head.text() == whole->message.head.text() &&
            split->message.body == whole->message.body);
  }
  return whole;
}

// The next parser finds exactly one message in it, with that body.
void require_one_message(HttpKind kind, const std::string& text, const std::string& body) {
  const auto again =
      parse_in_pieces([&] { return http::Parser::make(kind, {1U << 20U}); }, text, text.size());
  require(again && again->size == text.size() && again->message.body == body);
}

// Whatever the client's text in it, an error is one response, whose body is one line of JSON.
void require_well_formed(const gateway::ApiError& error) {
  for (const gateway::Response& response : {error.response(), gateway::fusion::error_response(error)}) {
    require(response.status >= 400 && response.body.find('\n') == response.body.size() - 1);
    require(cause_named(Json::parse(response.body).at("error").at("cause").get<std::string>()).has_value());
    require_one_message(HttpKind::response, response.head(response.body.size(), false, true) + response.body,
                        response.body);
  }
}

// No job gets past the gateway under another policy.
void require_served(const gateway::ApiResult<gateway::JobRequest>& request) {
  if (!request) return require_well_formed(request.error());
  require(request->is_signed || request->content.at("policy") == "served");
}

}  // namespace

void fuzz_proxy_http(std::string_view bytes) {
  for (const HttpKind kind : {HttpKind::request, HttpKind::response, HttpKind::response_without_body}) {
    // The limits are small, so that inputs reach them.
    auto parsed = parse_however_split([&] { return http::Parser::make(kind, {256, 8}); }, bytes);
    if (!parsed) continue;
    auto& [head, length, has_body, came_chunked, keeps_alive, is_upgrade, body, codings] = parsed->message;
    if (!came_chunked && !codings.empty()) continue;  // such a response is passed on until its stream ends
    const bool is_chunked = has_body && !length;
    head.remove_hop_by_hop();
    head.add_framing(length, is_chunked, codings);
    const std::string chunks = (body.empty() ? "" : http::as_chunk(body)) + http::as_chunk({});
    require_one_message(kind, head.text() + (is_chunked ? chunks : body), body);
  }
}

void fuzz_gateway_http(std::string_view bytes) {
  const auto parsed = parse_however_split(gateway::Request::make_parser, bytes);
  if (!parsed) return;
  auto request = gateway::Request::from_head(parsed->message);
  if (!request) return;
  const http::Head& head = parsed->message.head;
  // A proxy in front of us must not see a body where we see none.
  require(head.values_of("Transfer-Encoding").empty() || (parsed->message.has_body && !request->length));
  const std::string token = gateway::Guard::take_token(request->path);
  const auto allowed = gateway::Guard().check(*request, token, true);
  if (!allowed) return require_well_formed(allowed.error());
  require(head.values_of("Origin").empty() && head.values_of("Host").size() == 1);
}

// However a client's frames are split, they carry the same bytes, unless they are not valid.
void fuzz_websocket(std::string_view bytes) {
  const auto fed_in_pieces = [&](std::size_t piece) {
    std::unique_ptr<WebSocket> server = WebSocket::server();
    server->feed(WebSocket::client("a", "/", "")->unsent);
    require(server->state == WebSocket::State::open);
    for (std::size_t start = 0; start < bytes.size(); start += piece) {
      server->feed(bytes.substr(start, piece));
    }
    server->send("a");
    server->close();
    return server;
  };
  const auto whole = fed_in_pieces(bytes.size());
  const auto split = fed_in_pieces(1 + (bytes.size() % 7));
  require(whole->received.size() <= bytes.size() && split->received.starts_with(whole->received));
  require(whole->state == WebSocket::State::closed || whole->received == split->received);
}

void fuzz_gateway_body(std::string_view bytes) {
  const gateway::Intake intake{{"served"}};
  const auto body = gateway::parse_body(bytes);
  if (!body) return require_well_formed(body.error());
  require_served(intake.take_body(*body));
  const auto translated = gateway::fusion::translate(*body, {});
  if (!translated) return require_well_formed(translated.error());
  for (const auto& [path, content] : translated->job.at("files").items()) {
    require(!path.starts_with('/') && !("/" + path + "/").contains("/../"));
  }
  require_served(intake.take_job(translated->job, 1));
}

}  // namespace sandboxd
