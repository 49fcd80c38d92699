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
  // Null unless this is a session that takes requests.
  [[nodiscard]] Session* open_session() const;

  Caller caller;
  Plan plan;
  Demand demand;
  std::chrono::system_clock::time_point accepted_at = std::chrono::system_clock::now();
  std::string id;
  std::shared_ptr<Pool> pool;
  std::uint64_t ticket = 0;
  Clock::time_point queued_at = Clock::now();
  Clock::duration queue_time{};
  bool stores_result = false, is_discarded = false, has_ended = false, started_fresh = false;
  std::vector<std::shared_ptr<Call>> waiters;
  std::shared_ptr<Call> streams_to, uploads_from, opener;  // the last until a session is open
  std::string layer_to_build;                              // the key, if this is an installer
  std::weak_ptr<Call> closer;  // a session's result need not be stored if this gets it
  std::unique_ptr<Execution> execution;
};

}  // namespace sandboxd
