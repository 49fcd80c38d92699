#pragma once

#include <map>
#include <memory>

#include "supervisor/job_entry.h"

namespace sandboxd {

// Every accepted job and session, from its audit event to the delivery or storing of its result.
class Jobs {
 public:
  enum class Delivery : std::uint8_t { answer, stream, store };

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

  [[nodiscard]] const std::map<std::string, std::shared_ptr<JobEntry>>& sessions() const { return sessions_; }

  // Accepts no more, and cancels those that wait and idle sessions, or all.
  void close(bool cancels_running);
  [[nodiscard]] bool is_idle() const { return jobs_.empty(); }
  // Whether there are only idle sessions.
  [[nodiscard]] bool is_quiet() const;
  [[nodiscard]] Json stats() const {
    return {{"sessions", sessions_.size()}, {"finished", finished_}, {"refused", refused_}};
  }

 private:
  using Entry = JobEntry;

  Checked<std::shared_ptr<Entry>> admit(const Caller& caller, Checked<Plan> plan, Delivery delivery);
  [[nodiscard]] std::shared_ptr<Entry> find(const Caller& caller, const std::string& id) const;
  [[nodiscard]] std::uint64_t store_room(uid_t caller) const;
  Checked<> check_room_for_session(const Demand& demand, const Policy& rules) const;
  void await_packages(const std::shared_ptr<Entry>& entry);
  Checked<> start_installer(const Entry& first, const std::string& key);
  void enqueue(Entry& entry);
  void run(Entry& entry, Grant grant);
  void announce_session(Entry& entry) const;
  void stop(const std::shared_ptr<Entry>& entry, const std::string& why);
  void finish(const std::shared_ptr<Entry>& entry, Outcome outcome, const std::optional<Refusal>& refusal);
  void forget(Entry& entry, bool wants_refill);
  void answer(Entry& entry, std::string result, const std::optional<Refusal>& refusal);

  Services services_;
  std::map<std::string, std::shared_ptr<Entry>> jobs_, sessions_;  // the second are among the first
  std::map<std::string, std::uint64_t> finished_, refused_;        // by status, and by reason
  bool is_closed_ = false;
};

}  // namespace sandboxd
