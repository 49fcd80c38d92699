#include "commands/gateway_api/guard.h"

#include <openssl/crypto.h>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/destination.h"

namespace sandboxd::gateway {
namespace {

// A page whose own name has been made to resolve to 127.0.0.1 still sends that name.
bool names_loopback(std::string_view host) {
  const auto named = Destination::parse(host, 80);
  return named && named->is_loopback();
}

// Browsers set these, and pages cannot. "none" is the user's own typing.
bool is_from_a_page(const Request& request) {
  const std::string_view site = request.header("sec-fetch-site");
  return request.headers.contains("origin") || (!site.empty() && site != "none");
}

// A page can send a JSON type only after a preflight, which is never granted. It can send none without one,
// but a browser then adds Origin. In case that is lost on the way, any other sign of a browser counts too.
bool has_allowed_type(const Request& request) {
  if (!request.headers.contains("content-type")) {
    return !request.headers.contains("sec-fetch-site") && !request.headers.contains("referer") &&
           !request.header("user-agent").starts_with("Mozilla/");
  }
  const std::string_view value = request.header("content-type");
  return http::lower_case(trimmed(value.substr(0, value.find(';')))) == "application/json";
}

std::string_view bearer_token(const Request& request) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view value = request.header("authorization");
  return http::lower_case(value).starts_with(kScheme) ? trimmed(value.substr(kScheme.size())) : "";
}

}  // namespace

Result<Guard> Guard::load(const std::string& token_file, bool has_names) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const char* variable = has_names ? nullptr : std::getenv("SANDBOXD_TOKEN");
  Guard guard;
  if (token_file.empty() && variable == nullptr) return guard;
  std::string text = variable != nullptr ? variable : "";
  if (!token_file.empty()) text = TRY(during("read the token", read_file(token_file, AT_FDCWD, kMiB)));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (!is_valid_token(trimmed(text))) {
    return fail("the token in " + (token_file.empty() ? "$SANDBOXD_TOKEN" : in_quotes(token_file)) + " " +
                kTokenRule);
  }
  guard.token_sha256_ = sha256(trimmed(text));
  return guard;
}

std::string Guard::take_token(std::string& path) {
  constexpr std::string_view kStart = "/t/";
  if (!path.starts_with(kStart)) return {};
  const std::size_t end = std::min(path.find('/', kStart.size()), path.size());
  std::string token = path.substr(kStart.size(), end - kStart.size());
  path.erase(0, end);
  return token;
}

// By their digests, so that the time tells nothing of the token's length either.
bool Guard::is_token(std::string_view given) const {
  return !token_sha256_.empty() &&
         ::CRYPTO_memcmp(sha256(given).data(), token_sha256_.data(), token_sha256_.size()) == 0;
}

Result<> Guard::set_named_tokens(NamedTokens tokens) {
  if (tokens.contains(token_sha256_)) return fail("a named token must not be the shared one too");
  named_ = std::move(tokens);
  return {};
}

bool Guard::is_current(const NamedToken& token) const {
  return named_ && named_->contains(token.sha256) && *named_->at(token.sha256) == token;
}

ApiResult<> Guard::check(Request& request, std::string_view token_in_path, bool needs_token) const {
  if (is_from_a_page(request)) return reject(Cause::web_page, "requests from web pages are refused");
  if (!has_token() && !names_loopback(request.header("host"))) {
    return reject(
        Cause::web_page,
        "without a token, Host must be localhost or a loopback address; see sbx serve --token-file");
  }
  const std::string_view given = token_in_path.empty() ? bearer_token(request) : token_in_path;
  if (named_ && needs_token) {
    if (const auto found = named_->find(sha256(given)); found != named_->end()) request.token = found->second;
  }
  if (has_token() && needs_token && !request.token && !is_token(given)) {
    return reject(Cause::wrong_token,
                  "the token is missing or wrong; send \"Authorization: Bearer TOKEN\", or start the path "
                  "with /t/TOKEN",
                  401);
  }
  if (request.method == "POST" && !has_allowed_type(request)) {
    return reject(Cause::invalid_http, "send \"Content-Type: application/json\"", 415);
  }
  return {};
}

}  // namespace sandboxd::gateway
