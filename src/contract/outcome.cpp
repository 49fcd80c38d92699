#include "contract/outcome.h"

#include <csignal>
#include <cstring>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/hint.h"
#include "contract/verdict.h"
#include "wire/frames.h"

namespace sandboxd {
namespace {

// Leaves room for the message around the result.
constexpr std::size_t kMaxResultBytes = kMaxMessageBytes - (64 * kKiB);

Json usage_json(const Usage& usage) {
  Json json{{"queue_ms", in_ms(usage.queue)}, {"start_ms", in_ms(usage.start)},
            {"wall_ms", in_ms(usage.wall)},   {"stalled_ms", in_ms(usage.stalled)},
            {"cpu_ms", in_ms(usage.cpu)},     {"peak_memory_bytes", usage.peak_memory_bytes}};
  if (usage.gpu.count() > 0) json["gpu_s"] = std::chrono::duration<double>(usage.gpu).count();
  return json;
}

void add_ending(Json& json, const Outcome& outcome) {
  json["status"] = name_of(outcome.ending.status);
  json["cause"] = outcome.ending.status == Status::ok ? Json() : Json(name_of(outcome.ending.cause));
  json["exit_code"] = outcome.exit_code ? Json(*outcome.exit_code) : Json();
  json["signal"] = outcome.signal ? Json(signal_name(*outcome.signal)) : Json();
  if (outcome.exec_errno) json["exec_errno"] = *outcome.exec_errno;
  if (!outcome.snapshot.empty()) json["snapshot"] = outcome.snapshot;
}

void add_obstacles(Json& json, const Outcome& outcome) {
  Json& names = json["limits_hit"] = Json::array();
  for (const Limit limit : outcome.limits_hit) names.push_back(name_of(limit));
  Json& denials = json["denials"] = Json::array();
  for (const auto& [denial, count] : outcome.denials) denials.emplace_back(denial.to_json())["count"] = count;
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

Json case_json(const CaseResult& result, std::size_t limit) {
  Json json{{"verdict", result.verdict()}, {"wall_ms", in_ms(result.wall)}, {"cpu_ms", in_ms(result.cpu)}};
  const auto add_text = [&](const std::string& name, const OutputBuffer& stream) {
    std::string bytes = stream.text(limit);
    if (!is_utf8(bytes)) json[name + "_base64"] = to_base64(bytes);
    json[name] = std::move(bytes);
    if (stream.is_cut(limit)) json[name + "_truncated"] = true;
  };
  if (result.output) add_text("output", *result.output);
  if (result.errors) add_text("stderr", *result.errors);
  if (result.exit_code) json["exit_code"] = *result.exit_code;
  if (result.signal) json["signal"] = signal_name(*result.signal);
  if (result.exception) json["exception"] = exception_json(*result.exception, limit);
  if (result.peak_memory_bytes) json["peak_memory_bytes"] = *result.peak_memory_bytes;
  return json;
}

void add_cases(Json& json, const Outcome& outcome, std::size_t count, std::size_t limit) {
  if (outcome.build) {
    json["build"] = {{"wall_ms", in_ms(outcome.build->wall)}, {"cpu_ms", in_ms(outcome.build->cpu)}};
  }
  json["passed"] = std::ranges::count_if(outcome.cases, &CaseResult::has_passed);
  Json& cases = json["cases"] = Json::array();
  for (const CaseResult& result : outcome.cases) cases.push_back(case_json(result, limit));
  while (cases.size() < count) cases.push_back(case_json({}, limit));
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

void add_displays(Json& json, const Outcome& outcome, bool has_room) {
  std::size_t json_room = 4 * kMiB;
  for (std::size_t index = 0; index < outcome.displays.size(); ++index) {
    if (has_room) {
      json["displays"].push_back(outcome.displays[index].to_json(json_room));
    } else {
      json["skipped"].push_back(
          {{"path", "display " + std::to_string(index + 1)}, {"reason", wire::kOverLimit}});
    }
  }
  if (!outcome.is_state_kept) return;
  json["value"] = outcome.value && has_room ? outcome.value->to_json(json_room) : Json();
  json["state_kept"] = *outcome.is_state_kept;
}

Json result_json(const std::string& id, const Plan& plan, const Outcome& outcome, std::size_t text_limit,
                 bool has_room) {
  Json json{{"id", id}};
  add_ending(json, outcome);
  json["message"] = verdict(plan, outcome, has_room);
  if (const auto hint = find_hint(plan, outcome)) json["hint"] = name_of(hint->kind);
  add_stream(json, "stdout", outcome.output, text_limit);
  add_stream(json, "stderr", outcome.errors, text_limit);
  json["exception"] = outcome.exception ? exception_json(*outcome.exception, text_limit) : Json();
  if (plan.job.grading) add_cases(json, outcome, plan.job.grading->cases.size(), text_limit);
  json["displays"] = Json::array();
  add_obstacles(json, outcome);
  add_files(json, outcome);
  json["labels"] = plan.job.labels;
  json["usage"] = usage_json(outcome.usage);
  json["contract"] = plan.contract(outcome.started_fresh);
  add_displays(json, outcome, has_room);
  if (plan.job.role == Job::Role::call) json["background_output"] = outcome.background_output;
  return json;
}

}  // namespace

Json Denial::to_json() const {
  return {{"kind", kind == Kind::syscall ? "syscall" : "network"}, {"name", name}};
}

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

std::optional<int> signal_named(std::string_view name) {
  for (int signal = 1; signal < NSIG; ++signal) {
    if (signal_name(signal) == name) return signal;
  }
  return std::nullopt;
}

std::string_view CaseResult::verdict() const {
  if (kind != Kind::ended) return kind == Kind::wrong ? "wrong" : "skipped";
  return has_passed() ? "passed" : name_of(ending.status);
}

std::uint64_t CaseResult::text_bytes() const {
  const std::uint64_t of_streams = (output ? output->held_bytes() : 0) + (errors ? errors->held_bytes() : 0);
  return of_streams + (exception ? exception->size() : 0);
}

std::optional<Limit> limit_behind(Cause cause) {
  if (cause == Cause::wall_s) return Limit::wall_s;
  if (cause == Cause::cpu_s) return Limit::cpu_s;
  return cause == Cause::memory_mib ? std::optional(Limit::memory_mib) : std::nullopt;
}

void Outcome::note_limit_of_ending() {
  if (const auto limit = limit_behind(ending.cause)) limits_hit.insert(*limit);
}

void Outcome::add_use(const Outcome& earlier) {
  usage.wall += earlier.usage.wall;
  usage.cpu += earlier.usage.cpu;
  usage.stalled += earlier.usage.stalled;
  usage.peak_memory_bytes = std::max(usage.peak_memory_bytes, earlier.usage.peak_memory_bytes);
  for (const auto& [denial, count] : earlier.denials) denials[denial] += count;
}

std::uint64_t Outcome::written_bytes() const {
  std::uint64_t bytes = output.total_bytes() + errors.total_bytes() + (value ? value->parts.size() : 0);
  if (exception) bytes += exception->size();
  for (const CaseResult& result : cases) bytes += result.text_bytes() + 128;
  for (const Bundle& display : displays) bytes += display.parts.size();
  for (const Artifact& artifact : artifacts) bytes += artifact.size + kKiB;
  return bytes + (skipped.size() * kKiB);
}

bool Outcome::is_heavy() const { return written_bytes() > 32 * kKiB; }

std::string result_text(const std::string& id, const Plan& plan, const Outcome& outcome,
                        std::size_t* stream_limit) {
  // Escaping can make a text six times as long. The streams give way first, as far as a quarter.
  const std::size_t whole_limit = plan.limits.whole(Limit::output_kib) * kKiB;
  const bool has_bundles = outcome.value || !outcome.displays.empty();
  bool has_room = true;
  for (std::size_t limit = whole_limit;;) {
    std::string text = to_text(result_json(id, plan, outcome, limit, has_room));
    if (stream_limit != nullptr) *stream_limit = limit;
    if (text.size() <= kMaxResultBytes || (limit == 0 && !(has_bundles && has_room))) return text;
    if (has_bundles && has_room && limit <= whole_limit / 4) {
      has_room = false;
      limit = whole_limit;
    } else {
      limit /= 2;
    }
  }
}

Json audit_facts(const Outcome& outcome) {
  Json json;
  add_ending(json, outcome);
  add_obstacles(json, outcome);
  json["usage"] = usage_json(outcome.usage);
  json["stdout_bytes"] = outcome.output.total_bytes();
  json["stderr_bytes"] = outcome.errors.total_bytes();
  if (!outcome.displays.empty()) json["displays"] = outcome.displays.size();
  if (outcome.is_state_kept) json["state_kept"] = *outcome.is_state_kept;
  std::map<std::string_view, std::size_t> verdicts;
  for (const CaseResult& result : outcome.cases) ++verdicts[result.verdict()];
  for (const auto& [verdict, count] : verdicts) json["verdicts"][std::string(verdict)] = count;
  Json& artifacts = json["artifacts"] = Json::array();
  for (const Artifact& artifact : outcome.artifacts) {
    artifacts.push_back({{"sha256", artifact.sha256}, {"size", artifact.size}});
  }
  return json;
}

}  // namespace sandboxd
