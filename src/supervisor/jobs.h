#pragma once

#include <map>
#include <memory>

#include "audit/audit_log.h"
#include "supervisor/connection.h"
#include "supervisor/execution.h"

namespace sandboxd {

// Every accepted job, from its audit event to the delivery or storing of its result.
class Jobs {
 public:
  enum class Delivery : std::uint8_t { answer, stream, store };

  struct Services {
    EventLoop& loop;
    const Catalog& catalog;
    AuditLog& audit;
    Admission& admission;
    Pools& pools;
    Store& store;
  };

  explicit Jobs(Services services) : services_(services) {}

  // Answers the call, or refuses it, now or when the job has ended.
  void accept(const std::shared_ptr<Call>& call, Checked<Job> job, Delivery delivery);

  // These give false if there is no such unfinished job that the caller may see.
  bool wait(const std::shared_ptr<Call>& call, const std::string& id);
  bool cancel(const std::shared_ptr<Call>& call, const std::string& id);
  bool discard(const Caller& caller, const std::string& id);
  // For job.write.
  Checked<> write(const Caller& caller, const std::string& id, UploadPiece piece);
  // Entries of job.list, by id.
  [[nodiscard]] std::map<std::string, Json> list(const Caller& caller, const std::string& after,
                                                 std::size_t most) const;

  // Accepts no more, and cancels those that wait, or all.
  void close(bool cancels_running);
  [[nodiscard]] bool is_idle() const { return jobs_.empty(); }
  [[nodiscard]] Json stats() const { return {{"finished", finished_}, {"refused", refused_}}; }

 private:
  struct Entry {
    std::string id;
    Caller caller;
    Plan plan;
    std::shared_ptr<Pool> pool;
    Demand demand;
    std::uint64_t ticket = 0;
    std::chrono::system_clock::time_point accepted_at = std::chrono::system_clock::now();
    Clock::time_point queued_at = Clock::now();
    Clock::duration queue_time{};
    bool is_submitted = false, is_discarded = false, has_ended = false;
    std::vector<std::shared_ptr<Call>> waiters;
    std::shared_ptr<Call> streams_to, uploads_from;
    std::unique_ptr<Execution> execution;

    [[nodiscard]] Json summary(std::string_view state) const;
  };

  Checked<std::shared_ptr<Entry>> admit(const Caller& caller, Checked<Job> job, Delivery delivery);
  [[nodiscard]] std::shared_ptr<Entry> find(const Caller& caller, const std::string& id) const;
  [[nodiscard]] std::uint64_t store_room(uid_t caller) const;
  void run(Entry& entry, Grant grant);
  void stop(const std::shared_ptr<Entry>& entry, const std::string& why);
  void finish(const std::shared_ptr<Entry>& entry, Outcome outcome, const std::optional<Refusal>& refusal);
  void answer(Entry& entry, std::string result, const std::optional<Refusal>& refusal);

  Services services_;
  std::map<std::string, std::shared_ptr<Entry>> jobs_;
  std::uint64_t last_ticket_ = 0;
  std::map<std::string, std::uint64_t> finished_, refused_;  // by status, and by reason
  bool is_closed_ = false;
};

// Why a result is withheld, or a job refused, while the audit log fails.
Refusal audit_refusal(const Error& error);

}  // namespace sandboxd
