#include "commands/mcp/advice.h"

#include "base/codec/text.h"
#include "contract/cause.h"
#include "contract/hint.h"

namespace sandboxd::mcp {
namespace {

constexpr const char* kFreeMemory =
    "work in smaller pieces, and delete the variables and files that you no longer need";
constexpr const char* kFreeDisk = "delete the files that you no longer need";

std::string for_the_user(const std::string& message) {
  return "You cannot change this yourself. Tell the user: " + message;
}

std::string limit_of(const Json& result, const char* name) {
  return number_text(result["contract"]["limits"][name].get<double>());
}

std::string advice_on_time(const Json& result, double max_wall_s) {
  const std::string stopped = "The call was stopped after " + limit_of(result, "wall_s") + " s; ";
  if (result["contract"]["limits"]["wall_s"] >= max_wall_s) {
    return stopped + "split the work into shorter calls.";
  }
  return stopped + "raise wall_s, up to " + number_text(max_wall_s) +
         ", or split the work into shorter calls.";
}

std::string advice_on_ending(const Json& result, double max_wall_s) {
  if (result["status"] == "ok") return "";
  const Json name = result.value("cause", Json());
  switch (cause_named(name.is_string() ? name.get<std::string>() : "").value_or(Cause::setup_failed)) {
    case Cause::exit_code:
      if (!result["exception"].is_null()) return "The call ended with an uncaught exception.";
      return "The call exited with code " + to_text(result["exit_code"]) + ".";
    case Cause::signal:
      return "The call was ended by " + result["signal"].get<std::string>() +
             (result["signal"] == "SIGSEGV" ? ": native code crashed, or a recursion went too deep." : ".");
    case Cause::wall_s: return advice_on_time(result, max_wall_s);
    case Cause::cpu_s:
      return "The call was stopped after " + limit_of(result, "cpu_s") +
             " s of CPU time; split the work into shorter calls.";
    case Cause::memory_mib:
      return "The call was killed for needing more than " + limit_of(result, "memory_mib") +
             " MiB of memory; " + kFreeMemory + ".";
    case Cause::python_missing:
      return "The sandbox has no CPython 3.10 or later as python3; install one, or use run_command.";
    case Cause::interrupted: return "The call was interrupted.";
    default:
      return "The call failed for a reason outside your code. If it does so again, tell the user: " +
             result["message"].get<std::string>();
  }
}

// The answer itself says what output and displays it lacks.
std::string advice_on_limit(const Json& result, const Json& limit) {
  if (limit == "memory_mib" && result["status"] != "memory_limit") {
    return "A process was killed for needing more than " + limit_of(result, "memory_mib") +
           " MiB of memory; " + kFreeMemory + ".";
  }
  if (limit == "disk_mib") {
    return "The " + limit_of(result, "disk_mib") + " MiB of disk are full; " + kFreeDisk + ".";
  }
  if (limit == "processes") {
    return "The sandbox cannot have more than " + limit_of(result, "processes") +
           " processes and threads; use fewer workers, and end those in the background.";
  }
  if (limit == "cpus") {
    return "It was slowed to " + limit_of(result, "cpus") + " CPU, so more workers will not help.";
  }
  return "";
}

std::string advice_on_denials(const Json& result, const char* kind, const char* what, const char* cure) {
  std::string names;
  for (const Json& denial : result["denials"]) {
    if (denial["kind"] == kind) names += (names.empty() ? "" : ", ") + denial["name"].get<std::string>();
  }
  return names.empty() ? "" : std::string("The sandbox refused ") + what + " (" + names + "); " + cure + ".";
}

// A connection that goes round the proxy leaves no denial.
std::string advice_on_network(const Json& result) {
  const std::string hint = result.value("hint", "");
  if (hint == name_of(HintKind::no_network)) {
    return "The sandbox has no network; work with what is in it, or tell the user which host you need.";
  }
  if (hint != name_of(HintKind::bypassed_proxy)) return "";
  return "The only way out of the sandbox is the HTTP proxy in http_proxy and https_proxy, which some "
         "clients must be told to use (aiohttp with trust_env=True, urllib3 with a ProxyManager).";
}

}  // namespace

std::string advice_on_result(const Json& result, double max_wall_s) {
  std::string text;
  const auto add = [&](const std::string& sentence) {
    if (!sentence.empty()) text += (text.empty() ? "" : " ") + sentence;
  };
  add(advice_on_ending(result, max_wall_s));
  for (const Json& limit : result["limits_hit"]) add(advice_on_limit(result, limit));
  add(advice_on_denials(result, "syscall", "system calls", "if the work needs them, find another way"));
  add(advice_on_denials(result, "network", "connections", "do without them, or ask the user to allow them"));
  add(advice_on_network(result));
  if (!result.value("state_kept", true)) add("The interpreter has ended, so its variables are gone.");
  // What the daemon says with no field to show for it must not be lost.
  const auto& message = result["message"].get_ref<const std::string&>();
  if (text.empty() && !message.empty() && result["limits_hit"].empty() && result["skipped"].empty()) {
    return message;
  }
  return text;
}

std::string advice_on_error(const ToolError& error) {
  if (error.origin == ToolError::Origin::tool) return error.message;
  const Cause cause = cause_named(error.cause).value_or(Cause::setup_failed);
  if (cause == Cause::per_caller) {
    return "No more sandboxes can be open; go on in one that you have, or tell the user: " + error.message;
  }
  if (reason_of(cause) == Reason::busy) {
    return "The host is busy, so try again in a moment. If it stays so, tell the user: " + error.message;
  }
  if (error.origin == ToolError::Origin::setup) return for_the_user(error.message);
  if (error.code == ENOSPC) return std::string("The sandbox's disk is full; ") + kFreeDisk + ".";
  if (error.code == ENOMEM) {
    return std::string("The sandbox's memory, which holds its files too, is full; ") + kFreeMemory + ".";
  }
  const bool is_of_arguments = reason_of(cause) == Reason::invalid_request ||
                               reason_of(cause) == Reason::too_large || cause == Cause::file_error ||
                               cause == Cause::over_ceiling;
  return is_of_arguments ? error.message : for_the_user(error.message);
}

}  // namespace sandboxd::mcp
