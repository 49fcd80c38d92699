#pragma once

#include <memory>
#include <optional>

#include "supervisor/grading/checker.h"
#include "supervisor/grading/comparer.h"
#include "supervisor/grading/scorecard.h"

namespace sandboxd {

// A job with cases: a list of Runs in one cell. First comes any build. Then each stdin case is a Run, and
// calls that follow each other share one. Their outputs come out of the cell to be compared, so the expected
// ones never go in.
class Grader final : public Work {
 public:
  Grader(EventLoop& loop, Order order, Grant grant, Events events);

  void stop(Ending ending) override { lease_->stop(std::move(ending)); }
  Checked<> write(UploadPiece piece) override { return lease_->write(std::move(piece)); }
  [[nodiscard]] LiveUse live_use() const override;

 private:
  void advance_soon();
  void advance();
  void start_build();
  void on_build_ended(Outcome outcome);
  void start_program();
  void on_program_ended(Outcome outcome);
  void start_calls();
  void on_call_ended(CallEnd end);
  void on_case_output(std::string_view piece);
  void end_case(CaseResult result, bool is_comparable, const std::optional<Usage>& claimed);
  void on_finding(Comparer::Finding finding);
  void on_checked(std::size_t index, bool passes, const std::string& trouble);
  [[nodiscard]] bool has_room() const;
  bool takes_more();
  void resume();
  void halt(const Ending& ending);
  void on_cell_ended(Outcome outcome);

  EventLoop& loop_;
  EventLoop::Owner caller_;
  const Plan& plan_;
  const Grading& grading_;
  Events events_;

  bool is_ready_ = false, is_halted_ = false, is_held_up_ = false;
  Scorecard scorecard_;
  Comparer comparer_;
  std::optional<Outcome> build_;  // once it has ended
  OutputBuffer output_, errors_;  // what the build and the calls have printed
  std::set<Limit> limits_hit_;
  Timer timer_;

  std::unique_ptr<CpuShare> cpus_;  // with a checker, whose cell takes turns with the program's
  std::optional<Checker> checker_;
  std::unique_ptr<CellLease> lease_;
  Plan program_plan_;
  std::optional<Run> program_;  // or the build
  std::optional<Evaluator> evaluator_;
};

}  // namespace sandboxd
