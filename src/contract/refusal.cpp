#include "contract/refusal.h"

#include <array>

namespace sandboxd {

std::unexpected<Refusal> refuse(Reason reason, std::string message, std::string field) {
  return std::unexpected(Refusal{reason, std::move(message), std::move(field)});
}

std::string_view name_of(Reason reason) {
  constexpr std::array kNames{"invalid_request", "policy_denied", "unauthorized", "not_found",
                              "too_large",       "busy",          "unavailable"};
  return kNames.at(std::to_underlying(reason));
}

}  // namespace sandboxd
