#pragma once

#include <optional>
#include <string>

#include "commands/common/job_file.h"

namespace sandboxd::cli {

inline constexpr int kSignaled = 128;

// A request that takes a while, and may ask for uploads or stream output.
struct LongCall {
  std::string method;
  Json params;
  UploadFiles uploads;
  bool shows_output = false;
  std::string stop_method = "job.cancel";  // for Ctrl-C
};

// Gives nothing if a signal came while the call was queued, or came twice. Hanging up then cancels it.
Result<std::optional<Json>> follow(Client& client, LongCall call);
// The same for job.run. It pins the job's input if that proves to be needed.
Result<std::optional<Json>> run_and_follow(Client& client, LoadedJob& loaded, bool shows_output);
// Before LoadedJob::pin(), which could otherwise seem to hang.
void warn_if_input_is_awaited(const LoadedJob& loaded);

// So that a line of our own, after the job's stderr, starts at the margin.
void end_last_line_of_stderr(const Json& result);
// Prints a result as JSON, or else one line where its ending needs one.
Result<> print_result(const Json& result, bool json);
// The same with the verdicts of any cases. `cases` are the job's, or null where they are not at hand.
Result<> print_ending(const Json& result, const Json& cases, bool json);
// Fails if the job or session that ended with `result` was to leave a snapshot, and has not.
Result<> check_snapshot(const Json& result);
int exit_code_of(const Json& result);
// Says so, and gives the exit code.
int report_cancelled();

// Neither a terminal nor closed.
bool has_redirected_input();

}  // namespace sandboxd::cli
