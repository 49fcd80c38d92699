#pragma once

#include <map>
#include <string>

#include "audit/reading/event_line.h"
#include "contract/field.h"

namespace sandboxd {

// Picks events as they pass, in order. It remembers only the jobs that are open at that point of the log.
class EventFilter {
 public:
  static Checked<EventFilter> parse(const Field& field);

  // Adds to `picked` the lines that `event` selects, each with its line break.
  void pass(const EventLine& event, std::string& picked);

 private:
  struct OpenJob {
    std::string accepted;  // held until its status is known
    bool has_code = false;
  };

  [[nodiscard]] bool is_in_scope(const EventLine& event) const;
  [[nodiscard]] bool is_in_period(const EventLine& event) const;
  bool follow_job(const EventLine& event, std::string& picked);

  std::string job_, caller_, caller_name_, status_, since_, until_, code_, image_,
      policy_;  // each empty for any
  std::map<std::string, OpenJob, std::less<>> open_;
};

}  // namespace sandboxd
