#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "contract/bundle.h"
#include "contract/output_buffer.h"
#include "contract/plan.h"

namespace sandboxd {

enum class Status : std::uint8_t {
  ok,
  error,
  signaled,
  timeout,
  cpu_limit,
  memory_limit,
  cancelled,
  sandbox_error
};
std::string_view name_of(Status status);
std::string signal_name(int signal);
std::optional<int> signal_named(std::string_view name);

struct Artifact {
  std::string path;
  std::uint64_t size = 0;
  std::string sha256;
  std::optional<std::string> content;
};

struct Skipped {
  std::string path, reason;
};

struct Usage {
  std::chrono::nanoseconds queue{}, start{}, wall{}, cpu{};
  std::uint64_t peak_memory_bytes = 0;
};

struct Denial {
  enum class Kind : std::uint8_t { syscall, network };

  Kind kind{};
  std::string name;

  [[nodiscard]] Json to_json() const;
  auto operator<=>(const Denial&) const = default;
};
using Denials = std::map<Denial, std::uint64_t>;  // with the count of each

struct UncaughtException {
  std::string type, message, traceback;
};

// All that is known about a job that has ended.
struct Outcome {
  Status status = Status::sandbox_error;
  std::string cause;  // of a cancellation, a sandbox_error, or a timeout other than wall_s
  std::optional<int> exit_code, signal, exec_errno;
  bool started_fresh = false;
  OutputBuffer output, errors;
  std::optional<UncaughtException> exception;
  std::vector<Bundle> displays;
  std::set<Limit> limits_hit;
  Denials denials;
  std::vector<Artifact> artifacts;
  std::vector<Skipped> skipped;
  Usage usage;

  // Of a session's call.
  std::optional<Bundle> value;
  std::optional<bool> is_state_kept;  // only for session.run
  bool is_session_over = false;
  std::string background_output;

  // Adds the limit that the status stands for, if any, to `limits_hit`.
  void note_limit_of_status();
  // Roughly, of all that the job itself has put in it.
  [[nodiscard]] std::uint64_t written_bytes() const;
  // Whether making its result is too much work for the event loop.
  [[nodiscard]] bool is_heavy() const;
};

// The contract's result, cut further if it would not fit in one message. `stream_limit` gets how far.
std::string result_text(const std::string& id, const Plan& plan, const Outcome& outcome,
                        std::size_t* stream_limit = nullptr);
// What the audit trail keeps of it: nothing that the job wrote.
Json audit_facts(const Outcome& outcome);

}  // namespace sandboxd
