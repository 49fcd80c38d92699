#pragma once

#include <optional>
#include <set>
#include <vector>

#include "contract/outcome.h"

namespace sandboxd {

// The verdicts of a job's cases as they come in, and what they add up to.
class Scorecard {
 public:
  explicit Scorecard(const Plan& plan);

  // The case that runs now, or next.
  [[nodiscard]] std::size_t next_index() const { return results_.size(); }
  [[nodiscard]] bool has_undecided() const { return !undecided_.empty(); }
  // Whether any case that has not ended still counts.
  [[nodiscard]] bool wants_more() const;

  void add_output(std::string_view piece) { output_.add(piece); }
  [[nodiscard]] bool is_output_too_long() const;
  // If it has ended well, it is undecided. `claimed` is a call's own word on its time.
  void end_case(CaseResult result, const std::optional<Usage>& claimed = {});
  // `why_wrong` completes "The program ...". Without it, the case has passed.
  void decide(std::size_t index, const std::optional<std::string>& why_wrong);

  // `outcome` is that of the cell, and becomes the job's.
  void sum_up(Outcome& outcome);

 private:
  [[nodiscard]] std::size_t text_limit(std::size_t index) const;
  void settle(std::size_t index);
  void share_out_time();

  const Plan& plan_;
  const Grading& grading_;
  std::vector<CaseResult> results_;
  std::set<std::size_t> undecided_;
  std::vector<std::pair<std::size_t, Usage>> claims_;
  OutputBuffer output_;
  std::uint64_t text_room_;
  bool has_failure_ = false, has_cut_output_ = false;
};

}  // namespace sandboxd
