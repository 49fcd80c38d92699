#pragma once

#include <map>

#include "audit/writing/audit_log.h"
#include "contract/plan.h"

namespace sandboxd {

// The volumes that have been used. Their folder has ID.disk, which a mounter makes at the first use, and
// ID.json. Which of them are in use is the queue's business.
class Volumes {
 public:
  struct Record {
    std::string policy, name;
    std::optional<Caller> owner;  // none if it is shared
    std::uint64_t size_mib = 0;
    Classification classification{};
    Moment created;
    std::uint64_t bytes = 0;  // when it was last at rest

    [[nodiscard]] Json to_json() const;
  };

  // Takes up what an earlier daemon left.
  Volumes(EventLoop& loop, AuditLog& audit, Fd folder);

  [[nodiscard]] const std::map<std::string, Record>& records() const { return records_; }
  // The size of all volumes when each was last put away.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  // Since these were at rest.
  [[nodiscard]] std::uint64_t growth(const std::vector<std::string>& ids) const;
  void note_at_rest(const std::vector<std::string>& ids);

  // Before its cell gets them. The plan and its volumes all take the highest classification among them.
  Checked<> open(const Caller& caller, const std::string& job, Plan& plan);
  // It must stay out of use until `done`.
  void remove(const std::string& id, std::move_only_function<void(Result<>)> done);

 private:
  Result<> keep(const std::string& id, const Record& record);

  EventLoop& loop_;
  AuditLog& audit_;
  Fd folder_;
  std::map<std::string, Record> records_;  // by id
  std::uint64_t bytes_ = 0;
};

}  // namespace sandboxd
