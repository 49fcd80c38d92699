#pragma once

#include <deque>
#include <memory>

#include "supervisor/queue/admission.h"
#include "supervisor/session/run_step.h"

namespace sandboxd {

// The results of a session's last processes, for a process.wait that comes after the end.
class EndedProcesses {
 public:
  EndedProcesses(Admission& admission, CallerId caller) : admission_(admission), caller_(std::move(caller)) {}

  void add(std::string id, std::shared_ptr<CallResult> result);
  // Counts the results that have been written out since, and drops the oldest if there is too much.
  void trim();
  // Null if it is not kept.
  [[nodiscard]] std::shared_ptr<CallResult> find(const std::string& id) const;

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<CallResult> result;
    std::uint64_t bytes = 0;
    Reservation kept;
  };

  Admission& admission_;
  CallerId caller_;
  std::deque<Entry> entries_;  // the newest is first
  std::uint64_t bytes_ = 0;
};

}  // namespace sandboxd
