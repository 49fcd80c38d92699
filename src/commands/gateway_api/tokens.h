#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/sys/result.h"

namespace sandboxd::gateway {

// One that makes its holder a caller of its own.
struct NamedToken {
  std::string sha256, name;
  std::vector<std::string> policies;

  bool operator==(const NamedToken& other) const = default;
  // The params of connection.act_as.
  [[nodiscard]] std::string act_as() const;
};

using NamedTokens = std::map<std::string, std::shared_ptr<const NamedToken>>;  // by their SHA-256

Result<NamedTokens> read_tokens(const std::string& file);

// It must pass through a URL's path unchanged.
bool is_valid_token(std::string_view token);
inline constexpr const char* kTokenRule =
    "must be 16 to 1024 ASCII letters, digits, '-', '.', '_' and '~'; make one with: openssl rand -hex 32";

}  // namespace sandboxd::gateway
