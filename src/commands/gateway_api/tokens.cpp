#include "commands/gateway_api/tokens.h"

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/caller.h"

namespace sandboxd::gateway {
namespace {

// No message quotes a token.
Checked<NamedTokens> parse_tokens(const Field& root) {
  TRY(root["version"].is_version_1());
  TRY(root.has_only({"version", "tokens"}));
  NamedTokens tokens;
  for (const Field& entry : TRY(root["tokens"].items())) {
    TRY(entry.has_only({"name", "token", "policies"}));
    const std::string secret = entry["token"].text().value_or("");
    if (!is_valid_token(secret)) return entry["token"].wrong(kTokenRule);
    if (!entry["policies"]) return entry["policies"].must_be("a list of the policies that it may use");
    NamedToken token{.sha256 = sha256(secret)};
    token.name = TRY(parse_caller_name(entry["name"]));
    token.policies = TRY(entry["policies"].texts());
    if (tokens.contains(token.sha256)) return entry["token"].wrong("is the same as an earlier one");
    tokens[token.sha256] = std::make_shared<NamedToken>(token);
  }
  return tokens;
}

}  // namespace

std::string NamedToken::act_as() const { return to_text({{"name", name}, {"policies", policies}}); }

Result<NamedTokens> read_tokens(const std::string& file) {
  const Result<Json> json = parse_json(TRY(during("read the tokens", read_file(file, AT_FDCWD, 16 * kMiB))));
  // The parser's own message would show the text around the fault.
  if (!json) return fail(in_quotes(file) + " is not valid JSON");
  Checked<NamedTokens> tokens = parse_tokens(Field(*json, "it"));
  if (!tokens) return fail("in " + in_quotes(file) + ", " + tokens.error().message);
  return std::move(*tokens);
}

bool is_valid_token(std::string_view token) {
  return token.size() >= 16 && token.size() <= kKiB && std::ranges::all_of(token, [](char letter) {
           return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
                  std::string_view("-._~").contains(letter);
         });
}

}  // namespace sandboxd::gateway
