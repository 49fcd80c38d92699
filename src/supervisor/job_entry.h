#pragma once

#include <memory>
#include <string>

#include "supervisor/connection.h"
#include "supervisor/execution.h"

namespace sandboxd {

// What is known of a job or session from its acceptance until its result has gone out.
struct JobEntry {
  JobEntry(Caller owner, Plan granted);

  // Its line in job.list.
  [[nodiscard]] Json summary(std::string_view state) const;
  [[nodiscard]] AuditEvent accepted_event() const;
  [[nodiscard]] bool is_daemons_own() const { return !layer_to_build.empty() || on_checked; }
  // Null unless this is a session that takes requests.
  [[nodiscard]] Session* open_session() const;

  Caller caller;
  Plan plan;
  Demand demand;
  Moment accepted_at = moment_now();
  std::string id;
  std::shared_ptr<Pool> pool;
  std::uint64_t ticket = 0;
  Clock::time_point queued_at = Clock::now();
  Clock::duration queue_time{};
  bool stores_result = false, is_discarded = false, has_ended = false, started_fresh = false;
  bool has_started = false, is_stopped = false;
  std::vector<std::shared_ptr<Call>> waiters;
  std::shared_ptr<Call> streams_to, uploads_from, opener;  // the last until a session is open
  std::string layer_to_build;                              // the key, if this is an installer
  std::weak_ptr<Call> closer;  // a session's result need not be stored if this gets it
  std::function<void(const Outcome&)>
      on_checked;  // if this is the daemon's own job that reads another's code
  std::shared_ptr<const StoreKey> store_key;
  std::shared_ptr<Outcome> held_outcome;  // while its outputs wait for approval
  std::size_t shown_stream_bytes = 0;     // of each of those streams
  std::optional<Timer> deadline;
  std::unique_ptr<Execution> execution;
};

}  // namespace sandboxd
