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
  std::chrono::nanoseconds stalled{};  // the part of `wall` for which others kept it from a CPU
  std::uint64_t peak_memory_bytes = 0;
  std::chrono::nanoseconds gpu{};  // for how long it held each GPU, added up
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

  [[nodiscard]] std::size_t size() const { return type.size() + message.size() + traceback.size(); }
};

enum class Stream : std::uint8_t { output, errors };
inline constexpr std::array kStreams{Stream::output, Stream::errors};
inline std::string_view name_of(Stream stream) { return stream == Stream::output ? "stdout" : "stderr"; }

// How something ended, and why.
struct Ending {
  Status status = Status::sandbox_error;
  Cause cause = Cause::setup_failed;  // unless it is `ok`
  // For its message, where the status and the limits do not say all. That of a cancellation completes "The
  // job was cancelled ...", and that of a timeout or a failed case "The job ...". A command whose interpreter
  // is missing has the start of its file here.
  std::string detail;
  std::optional<Refusal> refusal;  // a caller who is waiting gets this in place of a result

  static Ending cancelled(Cause cause, std::string why) { return {Status::cancelled, cause, std::move(why)}; }
  static Ending fault(Cause cause, std::string what) {
    return {Status::sandbox_error, cause, std::move(what)};
  }
  static Ending refused(Status status, const Refusal& refusal, std::string detail) {
    return {status, refusal.cause, std::move(detail), refusal};
  }
  static Ending caller_hung_up() { return cancelled(Cause::caller_hung_up, "because its caller went away"); }
  static Ending daemon_shutdown() {
    return cancelled(Cause::daemon_shutdown, "because the daemon shut down");
  }
};

std::optional<Limit> limit_behind(Cause cause);

// How one test case went.
struct CaseResult {
  // With `ended`, the status is the verdict, and `ok` is `passed`.
  enum class Kind : std::uint8_t { skipped, wrong, ended };

  Kind kind = Kind::skipped;
  Ending ending;
  std::chrono::nanoseconds wall{}, cpu{};
  std::optional<std::uint64_t> peak_memory_bytes;
  std::optional<int> exit_code, signal, exec_errno;
  std::optional<OutputBuffer> output, errors;
  std::optional<UncaughtException> exception;

  [[nodiscard]] bool has_passed() const { return kind == Kind::ended && ending.status == Status::ok; }
  [[nodiscard]] bool has_failed() const { return kind != Kind::skipped && !has_passed(); }
  [[nodiscard]] std::string_view verdict() const;
  [[nodiscard]] std::uint64_t text_bytes() const;
};

// Displays always come with the result, which must fit in one message.
inline constexpr std::size_t kMaxDisplays = 1000, kMaxDisplayMib = 32;

// All that is known about a job that has ended.
struct Outcome {
  Ending ending;
  std::optional<int> exit_code, signal, exec_errno;
  bool has_started = false, started_fresh = false;
  OutputBuffer output, errors;
  std::optional<UncaughtException> exception;
  std::vector<Bundle> displays;
  bool has_too_many_displays = false, has_too_large_displays = false;  // for those two bounds
  std::set<Limit> limits_hit;
  Denials denials;
  std::vector<Artifact> artifacts;
  std::vector<Skipped> skipped;
  Usage usage;
  std::string snapshot;  // the id under which its files were saved
  std::string unsaved;   // or, for its message, why they were not

  // Of a job with cases. Those past the end of the list were skipped.
  std::vector<CaseResult> cases;
  std::optional<Usage> build;

  // Of a session's call.
  std::optional<Bundle> value;
  std::optional<bool> is_state_kept;  // only for session.run
  bool is_session_over = false;
  std::string background_output;

  OutputBuffer& buffer_of(Stream stream) { return stream == Stream::output ? output : errors; }
  // Adds the limit that ended it, if any, to `limits_hit`.
  void note_limit_of_ending();
  // Counts in what a session has used and met in an earlier cell.
  void add_use(const Outcome& earlier);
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
