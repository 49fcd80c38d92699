#include "contract/network_hint.h"

#include <algorithm>

namespace sandboxd {
namespace {

constexpr const char* kUseTheProxy =
    "the only way out is the HTTP proxy in http_proxy and https_proxy, which some clients must be told to "
    "use (aiohttp with trust_env=True, urllib3 with a ProxyManager)";

// The end of what the job said of its failure.
std::string last_words(const Outcome& outcome) {
  constexpr std::size_t kMaxBytes = 16384;
  if (!outcome.exception) return outcome.errors.text(kMaxBytes);
  const std::string& traceback = outcome.exception->traceback;
  return traceback.substr(traceback.size() - std::min(traceback.size(), kMaxBytes));
}

bool has_any_code(std::string_view text, std::initializer_list<std::string_view> codes) {
  return std::ranges::any_of(codes, [&](std::string_view code) { return text.contains(code); });
}

std::string hint_for_outside(const Plan& plan) {
  const NetworkRules& rules = plan.policy->rules.network;
  if (!plan.job.network.empty()) {
    return std::string("; it seems to have tried to reach the network directly, but ") + kUseTheProxy;
  }
  if (plan.job.role == Job::Role::call && plan.policy->installer && !plan.job.installs) {
    return "; it seems to need the network, and has none (for pip, open the session with installs; for "
           "anything else, list each HOST:PORT in its network)";
  }
  return std::string(
             "; it seems to need the network, and has none (list each HOST:PORT in the job's network") +
         (rules.allow.empty() && rules.allow_private.empty() ? ", and in the policy's network.allow)" : ")");
}

// Only the cell's own loopback can refuse a connection. That is worth a word if the host's may have been
// meant.
std::string hint_for_loopback(const Plan& plan) {
  const auto first_loopback = [](const Destinations& listed) {
    const auto found = std::ranges::find_if(listed, is_loopback);
    return found == listed.end() ? "" : found->text();
  };
  const std::string refused = "; a connection to the sandbox's own loopback was refused, and ";
  if (const std::string asked = first_loopback(plan.job.network); !asked.empty()) {
    return refused + "if the host's " + asked + " was meant, " + kUseTheProxy;
  }
  const std::string listed = first_loopback(plan.policy->rules.network.allow_private);
  return listed.empty() ? ""
                        : refused + "if the host's " + listed + " was meant, the job's network must list it";
}

}  // namespace

ConnectionFailure connection_failure_in(std::string_view text) {
  if (has_any_code(text, {"[Errno -2]", "[Errno -3]", "[Errno 101]", "[Errno 113]", "ClientConnectorDNSError",
                          "curl: (6)", "EAI_AGAIN", "ENETUNREACH", "EHOSTUNREACH"})) {
    return ConnectionFailure::unreachable;
  }
  if (has_any_code(text, {"[Errno 111]", "curl: (7)", "ECONNREFUSED"})) return ConnectionFailure::refused;
  return ConnectionFailure::none;
}

std::string network_hint(const Plan& plan, const Outcome& outcome) {
  if (outcome.ending.status != Status::error) return {};
  const ConnectionFailure failure = connection_failure_in(last_words(outcome));
  if (failure == ConnectionFailure::unreachable) return hint_for_outside(plan);
  return failure == ConnectionFailure::refused ? hint_for_loopback(plan) : "";
}

}  // namespace sandboxd
