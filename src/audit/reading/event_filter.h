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
    std::string accepted;  // held until its ending is known
    bool has_code = false;
  };

  [[nodiscard]] bool is_in_scope(const EventLine& event) const;
  [[nodiscard]] bool is_in_period(const EventLine& event) const;
  [[nodiscard]] bool has_labels(const EventLine& event) const;
  [[nodiscard]] bool asks_for_ending() const { return !status_.empty() || !cause_.empty(); }
  bool follow_job(const EventLine& event, std::string& picked);

  std::string job_, caller_, caller_name_, status_, cause_, since_, until_, code_, image_,
      policy_;                                 // each empty for any
  std::map<std::string, std::string> labels_;  // as the log writes them
  std::map<std::string, OpenJob, std::less<>> open_;
};

}  // namespace sandboxd
