#pragma once

#include <functional>
#include <map>
#include <memory>

#include "supervisor/job_entry.h"

namespace sandboxd {

// The jobs that wait for a person's word, before they start or before their outputs are released.
class Approvals {
 public:
  struct Denial {
    Refusal refusal;
    std::string why;  // completes "The job was cancelled ..."
  };
  using Then = std::function<void(const std::optional<Denial>& denial)>;

  explicit Approvals(Services services) : services_(services) {}

  Checked<> check_room(const Demand& demand) const;
  // With an `outcome`, it is about that. `then` runs once, later, unless the request is withdrawn first.
  Checked<> ask(const std::shared_ptr<JobEntry>& entry, const std::shared_ptr<const Outcome>& outcome,
                Then then);
  void withdraw(const std::string& id) { waiting_.erase(id); }

  [[nodiscard]] bool has(const std::string& id) const { return waiting_.contains(id); }
  [[nodiscard]] std::size_t size() const { return waiting_.size(); }

  // The methods approval.*.
  [[nodiscard]] Json list(const Caller& caller, const std::string& after) const;
  Checked<std::string> show(const Caller& caller, const std::string& id) const;
  Checked<> decide(const Caller& caller, const Field& params);
  // Where an approver reads the artifacts that wait. Nothing for anyone else.
  [[nodiscard]] std::optional<JobFolder> folder_to_review(const Caller& caller, const std::string& id) const;

 private:
  struct Request {
    explicit Request(EventLoop& loop) : expiry(loop) {}

    std::shared_ptr<JobEntry> entry;
    bool is_of_outputs = false;
    Then then;
    std::shared_ptr<void> held_bytes;
    Json summary;
    std::string subject, sha256;  // empty while they are being made
    Timer expiry;
  };

  void publish(Request& request, const Outcome* outcome);
  Checked<const Request*> find(const Caller& caller, const std::string& id) const;
  void settle(const std::string& id, const std::optional<Denial>& denial);

  Services services_;
  std::map<std::string, std::shared_ptr<Request>> waiting_;
};

}  // namespace sandboxd
