#include "contract/outcome.h"

#include <csignal>
#include <cstring>

#include "codec/crypto.h"
#include "codec/json.h"
#include "codec/text.h"
#include "contract/verdict.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

// Leaves room for the message around the result.
constexpr std::size_t kMaxResultBytes = kMaxMessageBytes - (64 * kKiB);

Json usage_json(const Usage& usage) {
  return {{"queue_ms", in_ms(usage.queue)},
          {"start_ms", in_ms(usage.start)},
          {"wall_ms", in_ms(usage.wall)},
          {"cpu_ms", in_ms(usage.cpu)},
          {"peak_memory_bytes", usage.peak_memory_bytes}};
}

void add_ending(Json& json, const Outcome& outcome) {
  json["status"] = name_of(outcome.status);
  json["exit_code"] = outcome.exit_code ? Json(*outcome.exit_code) : Json();
  json["signal"] = outcome.signal ? Json(signal_name(*outcome.signal)) : Json();
  if (outcome.exec_errno) json["exec_errno"] = *outcome.exec_errno;
}

void add_obstacles(Json& json, const Outcome& outcome) {
  Json& names = json["limits_hit"] = Json::array();
  for (const Limit limit : outcome.limits_hit) names.push_back(name_of(limit));
  Json& denials = json["denials"] = Json::array();
  for (const auto& [name, count] : outcome.refused_calls) {
    denials.push_back({{"kind", "syscall"}, {"name", name}, {"count", count}});
  }
}

void add_stream(Json& json, const std::string& name, const OutputBuffer& stream, std::size_t limit) {
  std::string bytes = stream.text(limit);
  if (!is_utf8(bytes)) json[name + "_base64"] = to_base64(bytes);
  json[name] = std::move(bytes);
  json[name + "_bytes"] = stream.total_bytes();
  json[name + "_truncated"] = stream.is_cut(limit);
}

Json exception_json(const UncaughtException& exception, std::size_t limit) {
  const auto cut = [&](std::string_view text) { return without_partial_end(text.substr(0, limit)); };
  return {
      {"type", exception.type}, {"message", cut(exception.message)}, {"traceback", cut(exception.traceback)}};
}

void add_files(Json& json, const Outcome& outcome) {
  Json& artifacts = json["artifacts"] = Json::array();
  for (const Artifact& artifact : outcome.artifacts) {
    artifacts.push_back({{"path", artifact.path}, {"size", artifact.size}, {"sha256", artifact.sha256}});
    if (artifact.content) artifacts.back()["content"] = to_content(*artifact.content);
  }
  Json& skipped = json["skipped"] = Json::array();
  for (const auto& [path, reason] : outcome.skipped) skipped.push_back({{"path", path}, {"reason", reason}});
}

Json result_json(const std::string& id, const Plan& plan, const Outcome& outcome, std::size_t text_limit) {
  Json json{{"id", id}};
  add_ending(json, outcome);
  json["message"] = verdict(plan, outcome);
  add_stream(json, "stdout", outcome.output, text_limit);
  add_stream(json, "stderr", outcome.errors, text_limit);
  json["exception"] = outcome.exception ? exception_json(*outcome.exception, text_limit) : Json();
  json["displays"] = Json::array();
  add_obstacles(json, outcome);
  add_files(json, outcome);
  json["labels"] = plan.job.labels;
  json["usage"] = usage_json(outcome.usage);
  json["contract"] = plan.contract(outcome.started_fresh);
  return json;
}

}  // namespace

std::string_view name_of(Status status) {
  constexpr std::array kNames{"ok",        "error",        "signaled",  "timeout",
                              "cpu_limit", "memory_limit", "cancelled", "sandbox_error"};
  return kNames.at(std::to_underlying(status));
}

std::string signal_name(int signal) {
  if (const char* name = ::sigabbrev_np(signal)) return std::string("SIG") + name;
  if (signal < SIGRTMIN) return "SIG" + std::to_string(signal);
  return signal == SIGRTMIN ? "SIGRTMIN" : "SIGRTMIN+" + std::to_string(signal - SIGRTMIN);
}

std::string result_text(const std::string& id, const Plan& plan, const Outcome& outcome) {
  // Escaping can make a text six times as long.
  for (std::size_t limit = plan.limits.whole(Limit::output_kib) * kKiB;; limit /= 2) {
    std::string text = to_text(result_json(id, plan, outcome, limit));
    if (text.size() <= kMaxResultBytes || limit == 0) return text;
  }
}

Json audit_facts(const Outcome& outcome) {
  Json json;
  add_ending(json, outcome);
  add_obstacles(json, outcome);
  json["usage"] = usage_json(outcome.usage);
  json["stdout_bytes"] = outcome.output.total_bytes();
  json["stderr_bytes"] = outcome.errors.total_bytes();
  Json& artifacts = json["artifacts"] = Json::array();
  for (const Artifact& artifact : outcome.artifacts) {
    artifacts.push_back({{"sha256", artifact.sha256}, {"size", artifact.size}});
  }
  return json;
}

}  // namespace sandboxd
