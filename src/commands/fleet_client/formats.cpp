#include "commands/fleet_client/formats.h"

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "base/signing/dsse.h"
#include "base/sys/files.h"
#include "contract/field.h"

namespace sandboxd::fleet {
namespace {

// Anyone who can publish can store a result, so these check all that a producer takes for granted.
Checked<> check_error(const Field& error) {
  if (!error["message"] || !error["message"].json().is_string()) return error["message"].must_be("a string");
  const Field data = error["data"];
  if (!is_plain_name(TRY(data["reason"].text()))) return data["reason"].must_be(kPlainName);
  // A released worker sends no cause.
  for (const char* name : {"cause", "field"}) {
    if (data.json().contains(name) && !data.json()[name].is_string()) return data[name].must_be("a string");
  }
  return {};
}

Checked<> check_result(const Field& result) {
  if (!is_plain_name(TRY(result["status"].text()))) return result["status"].must_be(kPlainName);
  for (const char* name : {"message", "stdout", "stderr"}) {
    if (!result[name] || !result[name].json().is_string()) return result[name].must_be("a string");
  }
  for (const char* name : {"displays", "limits_hit", "artifacts", "skipped"}) {
    if (!result[name] || !result[name].json().is_array()) return result[name].must_be("a list");
  }
  for (const char* name : {"exit_code", "signal"}) {
    if (!result.json().contains(name)) return result[name].wrong("is missing");
  }
  for (const char* name : {"wall_ms", "cpu_ms"}) TRY(result["usage"][name].number(0, 1e15));
  TRY(result["limits_hit"].texts());
  for (const Field& artifact : TRY(result["artifacts"].items())) {
    TRY(artifact["path"].text());
    TRY(artifact["size"].whole(0, 1e15));
    TRY(artifact["sha256"].sha256());
  }
  if (result["cases"]) TRY(result["passed"].whole(0, 1e15));
  for (const Field& each : TRY(result["cases"].items())) {
    if (!is_plain_name(TRY(each["verdict"].text()))) return each["verdict"].must_be(kPlainName);
  }
  return {};
}

}  // namespace

Content Content::of(const Message& message) {
  const std::string object = message.header(kObjectHeader);
  return is_sha256(object) ? Content{{}, object} : Content{std::string(message.body())};
}

Result<Content> Content::pack(std::string text, std::size_t max_body_bytes, const Objects& objects) {
  if (text.size() <= max_body_bytes) return Content{std::move(text)};
  const std::string name = sha256(text);
  TRY(objects.put_bytes(name, text));
  return Content{{}, name};
}

Headers Content::headers() const {
  Headers headers{{kVersionHeader, "1"}};
  if (!object.empty()) headers[kObjectHeader] = object;
  return headers;
}

Result<std::string> Content::unpack(const Objects& objects) const {
  if (object.empty()) return body;
  return objects.read_bytes(object, kMaxMessageBytes + kMiB);
}

Result<> check_version(const Message& message) {
  const std::string version = message.header(kVersionHeader);
  if (version == "1") return {};
  return fail("the message has " + std::string(kVersionHeader) + " " + in_quotes(version) +
              ", and this version of sbx reads only 1");
}

Checked<Claims> Claims::read(const Json& envelope) {
  const std::string payload = Field(envelope, "the envelope")["payload"].text().value_or("");
  const Json job = parse_json(from_either_base64(payload).value_or("")).value_or(Json());
  if (!job.is_object()) {
    return refuse(Cause::invalid_field, "the envelope's payload must be a job's JSON in base64", "/envelope");
  }
  const Field root(job, "the job");
  Claims claims{root["policy"] ? TRY(root["policy"].text()) : "default"};
  if (!is_plain_name(claims.policy)) return root["policy"].must_be(kPlainName);
  if (root["save_as"]) {
    return root["save_as"].wrong("does not work in a fleet, since a snapshot stays on the host that made it");
  }
  if (root["volumes"] && !root["volumes"].json().empty()) {
    return root["volumes"].wrong("do not work in a fleet, since each host has its own");
  }
  if (const auto cpus = root["limits"]["cpus"].number(0, 1e9)) claims.cpus = *cpus;
  if (const auto memory = root["limits"]["memory_mib"].number(0, 1e9)) claims.memory_mib = *memory;
  claims.has_checker = static_cast<bool>(root["grading"]["checker"]);
  claims.deadline = parse_timestamp(root["deadline"].text().value_or("")).value_or(claims.deadline);
  for (const Field& file : root["files"].members().value_or(std::vector<Field>())) {
    if (!file["upload"].flag(false).value_or(false)) continue;
    if (const auto name = file["sha256"].text()) claims.uploads[file.key()] = *name;
  }
  return claims;
}

Json error_answer(const Refusal& refusal) {
  return {{"error", {{"message", refusal.message}, {"data", error_data(refusal)}}}};
}

Json error_answer(const std::string& during, const Error& error) {
  Cause message = Cause::fleet_failed;
  if (error.code == ENOENT) message = Cause::no_such_artifact;
  if (error.code == EFBIG) message = Cause::files_too_large;
  return error_answer({message, during + ": " + error.message});
}

std::string error_detail(const Json& answer, const char* name) {
  return Field(answer, "the answer")["error"]["data"][name].text().value_or("");
}

bool is_replay(const Json& answer) {
  return error_detail(answer, "reason") == "unauthorized" && error_detail(answer, "field") == "/nonce";
}

std::string result_message(const std::string& id, const std::string& worker, Json answer) {
  const char* kind = answer.contains("error") ? "error" : "result";
  Json message{{"job", id}, {"worker", worker}};
  message[kind] = std::move(answer[kind]);
  return to_text(message);
}

Json answer_in(std::string_view message, const std::string& id) {
  Json stored = parse_answer(message).value_or(Json());
  const Field root(stored, "the result");
  const std::string unfit = "what is stored for job " + id + " is not a result of that job";
  if (root["job"].text().value_or("") != id) return error_answer({Cause::fleet_failed, unfit});
  const bool is_error = static_cast<bool>(root["error"]);
  const char* kind = is_error ? "error" : "result";
  if (const Checked<> fit = is_error ? check_error(root[kind]) : check_result(root[kind]); !fit) {
    return error_answer({Cause::fleet_failed, unfit + ": " + fit.error().message});
  }
  Json answer;
  answer[kind] = std::move(stored[kind]);
  return answer;
}

}  // namespace sandboxd::fleet
