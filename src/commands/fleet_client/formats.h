#pragma once

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "commands/fleet_client/objects.h"
#include "contract/refusal.h"

// The messages of a fleet, version 1.
namespace sandboxd::fleet {

inline constexpr const char* kVersionHeader = "Sbx-Version";
inline constexpr const char* kObjectHeader = "Sbx-Object";

// A job or a result, as a message holds it: itself, or else the name of an object.
struct Content {
  std::string body, object;

  static Content of(const Message& message);
  // Stores `text` as an object if it is longer than `max_body_bytes`.
  static Result<Content> pack(std::string text, std::size_t max_body_bytes, const Objects& objects);
  [[nodiscard]] Headers headers() const;
  Result<std::string> unpack(const Objects& objects) const;
};

Result<> check_version(const Message& message);

// What an envelope says of itself. It decides where the job goes; only the daemon checks it.
struct Claims {
  std::string policy;
  std::optional<double> cpus, memory_mib;
  bool has_checker = false;
  Moment deadline;                             // one that has passed, if it has none
  std::map<std::string, std::string> uploads;  // path → SHA-256

  static Checked<Claims> read(const Json& envelope);
};

// An answer is {"result": ...} or {"error": ...}.
Json error_answer(const Refusal& refusal);
// From the failure to move a job's objects.
Json error_answer(const std::string& during, const Error& error);
// The error's `reason` or `field`; empty if there is none.
std::string error_detail(const Json& answer, const char* name);
bool is_replay(const Json& answer);

std::string result_message(const std::string& id, const std::string& worker, Json answer);
Json answer_in(std::string_view message, const std::string& id);

}  // namespace sandboxd::fleet
