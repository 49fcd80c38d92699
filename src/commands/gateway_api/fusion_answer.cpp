#include <csignal>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "commands/gateway_api/fusion.h"
#include "contract/field.h"
#include "contract/outcome.h"

namespace sandboxd::gateway::fusion {
namespace {

// What the compiler or the program did. A fleet's result is not trusted, so no field must be there.
struct Command {
  std::string status;  // a job's
  std::string output, errors;
  bool is_output_cut = false;
  Json return_code;
  double wall_ms = 0, cpu_ms = 0;

  [[nodiscard]] bool is_late() const { return status == "timeout" || status == "cpu_limit"; }
  [[nodiscard]] bool is_success() const { return status == "ok" && !is_output_cut; }
  [[nodiscard]] Json to_json() const;
};

Json Command::to_json() const {
  const bool is_ours = status == "sandbox_error";
  Json json;
  json["status"] = is_late() ? "TimeLimitExceeded" : "Finished";
  if (is_ours) json["status"] = "Error";
  json["execution_time"] = wall_ms / 1000;
  json["cpu_time"] = cpu_ms / 1000;
  json["return_code"] = is_late() || is_ours ? Json() : return_code;
  // SandboxFusion's client goes by the code alone. This signal is what judges give for too much output.
  if (status == "ok" && is_output_cut) json["return_code"] = -SIGXFSZ;
  json["stdout"] = output;
  json["stderr"] = errors;
  return json;
}

// As Python's subprocess gives it: a signal is negative.
Json return_code_of(const std::string& status, const Field& ending) {
  if (status == "ok") return 0;
  if (status == "memory_limit") return -SIGKILL;
  if (const auto signal = ending["signal"].text()) return -signal_named(*signal).value_or(SIGKILL);
  return ending["exit_code"].whole(0, 255).value_or(1);
}

double ms_in(const Field& field) { return field.number(0, 1e15).value_or(0); }

// `ran` is a result or one of its cases, which call their output differently.
Command command_in(const std::string& status, const Field& ran, const std::string& output,
                   const Field& usage) {
  return {.status = status,
          .output = ran[output].content().value_or(""),
          .errors = ran["stderr"].content().value_or(""),
          .is_output_cut = ran[output + "_truncated"].flag(false).value_or(false),
          .return_code = return_code_of(status, ran),
          .wall_ms = ms_in(usage["wall_ms"]),
          .cpu_ms = ms_in(usage["cpu_ms"])};
}

struct Commands {
  std::optional<Command> compiler, program;
};

// The job's own output is its build's, and so is its ending if the one case never ran.
Commands commands_of_built(const std::string& status, const Field& result, double compile_timeout_s) {
  const std::vector<Field> cases = result["cases"].items().value_or(std::vector<Field>());
  const bool has_run = !cases.empty() && cases.front()["verdict"].text().value_or("skipped") != "skipped";
  Command compiler = command_in(has_run ? "ok" : status, result, "stdout", result["build"]);
  compiler.is_output_cut = false;  // it is no answer
  // Only total_s stops a build, so it can have ended after its own time. As for wall_s, the time for which
  // others kept it from a CPU does not count.
  const double own_ms = std::max(compiler.cpu_ms, compiler.wall_ms - ms_in(result["usage"]["stalled_ms"]));
  if (compiler.status != "sandbox_error" && own_ms > compile_timeout_s * 1000) compiler.status = "timeout";
  if (!has_run || !compiler.is_success()) return {.compiler = std::move(compiler)};
  return {std::move(compiler), command_in(status, cases.front(), "output", cases.front())};
}

// Neither a cancellation nor the deadline of a job that a fleet started late says anything about the code.
ApiResult<> check_judged(const std::string& status, const Field& result) {
  const std::string cause = result["cause"].text().value_or("");  // a released daemon gives none
  const bool has_used_its_time = std::ranges::count(TRY(result["limits_hit"].texts()), "wall_s") > 0 ||
                                 cause_named(cause) == Cause::total_s ||
                                 cause_named(cause) == Cause::build_failed;
  if (status != "cancelled" && (status != "timeout" || has_used_its_time)) return {};
  ApiError error(status == "timeout" ? Cause::deadline : Cause::interrupted,
                 TRY(result["message"].content()));
  error.reason = name_of(Reason::unavailable);
  if (!cause.empty()) error.cause = cause;
  return std::unexpected(std::move(error));
}

// A missing compiler or pytest is no verdict on the code. Only a failure from before any of the code ran
// counts, or a program could dodge its zero this way. Every image has Python.
Checked<> check_language_runs(const Field& result, const Options& options) {
  const bool is_of_build = cause_named(result["cause"].text().value_or("")) == Cause::build_failed;
  const bool is_before_code = options.compile_timeout_s ? is_of_build : options.language != "python";
  if (!result["exec_errno"] || !is_before_code) return {};
  return refuse(Cause::invalid_field,
                "/language cannot be " + in_quotes(options.language) +
                    " under this gateway's policy; see sbx serve --policy grading. " +
                    result["message"].text().value_or(""),
                "/language");
}

Json fetched_files(const Json& result, const Options& options) {
  Json files = Json::object();
  for (const auto& [name, path] : options.fetched) {
    for (const Json& artifact : result.at("artifacts")) {
      if (artifact.at("path").get_ref<const std::string&>() != path) continue;
      files[name] = to_base64(from_content(artifact.at("content")).value_or(""));
    }
  }
  return files;
}

}  // namespace

ApiResult<Json> answer(const Json& result, const Options& options) {
  const Field root(result, "the result");
  const std::string status = result.at("status");
  TRY(check_judged(status, root));
  TRY(check_language_runs(root, options));
  const auto [compiler, program] =
      options.compile_timeout_s ? commands_of_built(status, root, *options.compile_timeout_s)
                                : Commands{.program = command_in(status, root, "stdout", root["usage"])};
  Json whole;
  whole["status"] = program && program->is_success() ? "Success" : "Failed";
  if (status == "sandbox_error") whole["status"] = "SandboxError";
  whole["message"] = result.at("message");
  whole["compile_result"] = compiler ? compiler->to_json() : Json();
  whole["run_result"] = program ? program->to_json() : Json();
  whole["executor_pod_name"] = nullptr;
  whole["files"] = fetched_files(result, options);
  return whole;
}

Response error_response(ApiError error) {
  // The request does not choose these, and a reload may just have changed what the policy allows.
  constexpr std::array kOurFields{"/nonce", "/policy", "/limits/output_kib", "/limits/stack_mib"};
  const bool is_of_our_choice = std::ranges::count(kOurFields, error.field) > 0;
  if (error.is_retryable() || is_of_our_choice || error.reason == "expired" || error.status == 408) {
    error.status = 504;
  }
  if (error.reason == "invalid_request" && error.status == 0) error.status = 422;
  return error.response();
}

}  // namespace sandboxd::gateway::fusion
