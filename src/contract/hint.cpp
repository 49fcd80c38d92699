#include "contract/hint.h"

#include <algorithm>

#include "base/codec/text.h"

namespace sandboxd {
namespace {

constexpr const char* kUseTheProxy =
    "the only way out is the HTTP proxy in http_proxy and https_proxy, which some clients must be told to "
    "use (aiohttp with trust_env=True, urllib3 with a ProxyManager)";

// The end of what the job said of its failure. Its stderr may have been cut before the traceback.
std::string last_words(const Outcome& outcome) {
  constexpr std::size_t kMaxBytes = 16384;
  std::string words = outcome.errors.text(kMaxBytes);
  if (outcome.exception) {
    const std::string& traceback = outcome.exception->traceback;
    words += traceback.substr(traceback.size() - std::min(traceback.size(), kMaxBytes));
  }
  return words;
}

bool has_any_code(std::string_view text, std::initializer_list<std::string_view> codes) {
  return std::ranges::any_of(codes, [&](std::string_view code) { return text.contains(code); });
}

// By the codes that Python, aiohttp, curl and Node print, here and below.
bool tells_of_no_route(std::string_view text) {
  return has_any_code(
      text, {"[Errno -2]", "[Errno -3]", "[Errno 101]", "[Errno 113]", "ClientConnectorDNSError", "curl: (6)",
             "EAI_AGAIN", "ENETUNREACH", "EHOSTUNREACH"});
}

bool tells_of_refusal(std::string_view text) {
  return has_any_code(text, {"[Errno 111]", "curl: (7)", "ECONNREFUSED"});
}

Hint hint_for_outside(const Plan& plan) {
  if (!plan.job.network.empty()) {
    return {HintKind::bypassed_proxy,
            std::string("it seems to have tried to reach the network directly, but ") + kUseTheProxy};
  }
  const NetworkRules& rules = plan.policy->rules.network;
  std::string cure = "list each HOST:PORT in the job's network";
  if (plan.job.role == Job::Role::call && plan.policy->installer && !plan.job.installs) {
    cure = "for pip, open the session with installs; for anything else, list each HOST:PORT in its network";
  } else if (rules.allow.empty() && rules.allow_private.empty()) {
    cure += ", and in the policy's network.allow";
  }
  return {HintKind::no_network, "it seems to need the network, and has none (" + cure + ")"};
}

// Only the cell's own loopback can refuse a connection. That is worth a word if the host's may have been
// meant.
std::optional<Hint> hint_for_loopback(const Plan& plan) {
  const auto first_loopback = [](const Destinations& listed) {
    const auto found = std::ranges::find_if(listed, is_loopback);
    return found == listed.end() ? "" : found->text();
  };
  const std::string refused = "a connection to the sandbox's own loopback was refused, and if the host's ";
  if (const std::string asked = first_loopback(plan.job.network); !asked.empty()) {
    return Hint{HintKind::bypassed_proxy, refused + asked + " was meant, " + kUseTheProxy};
  }
  const std::string listed = first_loopback(plan.policy->rules.network.allow_private);
  if (listed.empty()) return std::nullopt;
  return Hint{HintKind::host_loopback, refused + listed + " was meant, the job's network must list it"};
}

// A SyntaxError's traceback has the line at fault, and the next one points into that.
bool is_at_a_magic(const UncaughtException& exception) {
  if (exception.type != "SyntaxError") return false;
  const std::vector<std::string> lines = split(exception.traceback, '\n');
  if (lines.size() < 3) return false;
  const std::string& source = lines[lines.size() - 3];
  const std::size_t column = lines[lines.size() - 2].find('^');
  if (column >= source.size() || (source[column] != '%' && source[column] != '!')) return false;
  const std::size_t before = source.find_last_not_of(' ', column - 1);
  return before == std::string::npos || source[before] == '=';
}

}  // namespace

std::string_view name_of(HintKind kind) {
  constexpr std::array kNames{"no_network", "bypassed_proxy", "host_loopback", "notebook_syntax"};
  return kNames.at(std::to_underlying(kind));
}

std::optional<Hint> find_hint(const Plan& plan, const Outcome& outcome) {
  if (outcome.ending.status != Status::error) return std::nullopt;
  if (plan.job.role == Job::Role::job && outcome.exception && is_at_a_magic(*outcome.exception)) {
    return Hint{
        HintKind::notebook_syntax,
        "its code must be plain Python, so leave out the lines with % or !, which work only in a session"};
  }
  const std::string words = last_words(outcome);
  if (tells_of_no_route(words)) return hint_for_outside(plan);
  return tells_of_refusal(words) ? hint_for_loopback(plan) : std::nullopt;
}

}  // namespace sandboxd
