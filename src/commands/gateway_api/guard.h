#pragma once

#include <string>

#include "commands/gateway_api/api_error.h"

namespace sandboxd::gateway {

// Decides from its head alone whether a request may be served.
class Guard {
 public:
  // The shared token is in `token_file`, or else in $SANDBOXD_TOKEN, or there is none. Beside named tokens
  // that variable does not count, since it is also where a client keeps its own.
  static Result<Guard> load(const std::string& token_file, bool has_names);
  // Takes "/t/TOKEN" off the front of a path, and gives the token.
  static std::string take_token(std::string& path);

  [[nodiscard]] bool has_token() const { return !token_sha256_.empty() || named_; }
  // Besides the shared one. Even with none in the list, a request then needs a token.
  Result<> set_named_tokens(NamedTokens tokens);
  [[nodiscard]] bool has_shared_token() const { return !token_sha256_.empty(); }
  [[nodiscard]] bool is_current(const NamedToken& token) const;
  // It gives the request its named token, if it has one.
  ApiResult<> check(Request& request, std::string_view token_in_path, bool needs_token) const;

 private:
  [[nodiscard]] bool is_token(std::string_view given) const;

  std::string token_sha256_;
  std::optional<NamedTokens> named_;
};

}  // namespace sandboxd::gateway
