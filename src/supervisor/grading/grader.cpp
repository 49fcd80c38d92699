#include "supervisor/grading/grader.h"

#include "base/codec/json.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr const char* kWrongAnswer = "gave a wrong answer";

}  // namespace

Grader::Grader(EventLoop& loop, Order order, Grant grant, Events events)
    : loop_(loop),
      caller_(order.caller.worker_key()),
      plan_(*order.plan),
      grading_(*plan_.job.grading),
      events_(std::move(events)),
      scorecard_(plan_),
      comparer_(loop, caller_, plan_, {std::bind_front(&Grader::on_finding, this), [this] { resume(); }}),
      output_(plan_.limits.whole(Limit::output_kib) * kKiB),
      errors_(output_),
      timer_(loop) {
  if (grading_.checker) {
    cpus_ = std::move(grant.cpus);
    checker_.emplace(loop, order,
                     Checker::Events{[this] { advance_soon(); }, std::bind_front(&Grader::on_checked, this),
                                     [this](Ending ending) { stop(std::move(ending)); }, events_.audit});
  }
  const auto on_ready = [this] {
    is_ready_ = true;
    advance_soon();
  };
  lease_ = std::make_unique<CellLease>(loop, std::move(order), std::move(grant),
                                       Events{.started = events_.started,
                                              .ready = on_ready,
                                              .wants_upload = events_.wants_upload,
                                              .audit = events_.audit,
                                              .ended = std::bind_front(&Grader::on_cell_ended, this)},
                                       std::bind_front(&Grader::halt, this));
}

LiveUse Grader::live_use() const {
  const LiveUse program = lease_->live_use();
  const LiveUse checker = checker_ ? checker_->live_use() : LiveUse{};
  return {program.cpu + checker.cpu, program.memory_bytes + checker.memory_bytes,
          program.disk_bytes + checker.disk_bytes};
}

// From the event loop, since it may destroy what has just told of a case.
void Grader::advance_soon() {
  if (!timer_.pending()) timer_.after({}, [this] { advance(); });
}

void Grader::advance() {
  if (!is_ready_ || is_halted_ || program_ || (checker_ && !checker_->has_loaded())) return;
  if (evaluator_ && !evaluator_->is_idle() && scorecard_.wants_more()) return;
  evaluator_.reset();
  if (scorecard_.has_undecided()) return;
  if (!scorecard_.wants_more()) return stop({Status::ok});
  if (!grading_.build.empty() && !build_) return start_build();
  grading_.cases[scorecard_.next_index()].is_call ? start_calls() : start_program();
}

// A compiler needs more time than one case has, so only total_s bounds it.
void Grader::start_build() {
  program_plan_ = plan_of_test(plan_, Job::Role::test_program);
  program_plan_.job.is_command = true;
  program_plan_.job.arguments = grading_.build;
  program_plan_.limits[Limit::wall_s] = 2 * plan_.total_s();
  program_plan_.limits[Limit::cpu_s].reset();
  program_.emplace(loop_, caller_, lease_->cell(), ProcessOrder{ProcessOrder::Kind::test, &program_plan_},
                   Run::Events{.ended = std::bind_front(&Grader::on_build_ended, this)});
}

void Grader::on_build_ended(Outcome outcome) {
  program_.reset();
  output_ = std::move(outcome.output);
  errors_ = std::move(outcome.errors);
  limits_hit_ = outcome.limits_hit;
  Ending ending = build_.emplace(std::move(outcome)).ending;
  if (ending.status == Status::ok) return advance_soon();
  if (ending.status != Status::sandbox_error) ending.cause = Cause::build_failed;
  stop(std::move(ending));
}

void Grader::start_program() {
  const TestCase& test = grading_.cases[scorecard_.next_index()];
  program_plan_ = plan_of_test(plan_, Job::Role::test_program);
  program_plan_.test = &test;
  Job& job = program_plan_.job;
  job.is_command = plan_.job.is_command;
  job.arguments.insert(job.arguments.end(), test.arguments.begin(), test.arguments.end());
  const auto on_output = [this](Stream stream, std::string_view bytes) {
    if (stream == Stream::output) on_case_output(bytes);
  };
  program_.emplace(loop_, caller_, lease_->cell(), ProcessOrder{ProcessOrder::Kind::test, &program_plan_},
                   Run::Events{.output = on_output,
                               .has_room = [this] { return takes_more(); },
                               .ended = std::bind_front(&Grader::on_program_ended, this)});
}

void Grader::on_program_ended(Outcome outcome) {
  program_.reset();
  if (outcome.limits_hit.contains(Limit::disk_mib)) limits_hit_.insert(Limit::disk_mib);
  CaseResult result = result_of(outcome);
  if (outcome.usage.peak_memory_bytes > 0) result.peak_memory_bytes = outcome.usage.peak_memory_bytes;
  result.errors = std::move(outcome.errors);
  end_case(std::move(result), true, std::nullopt);
}

void Grader::start_calls() {
  Evaluator& evaluator = evaluator_.emplace(
      loop_, caller_, lease_->cell(), plan_,
      Evaluator::Events{
          std::bind_front(&Grader::on_case_output, this), std::bind_front(&Grader::on_call_ended, this),
          [this](std::string_view bytes) { errors_.add(bytes); }, [this] { return takes_more(); }});
  for (const TestCase& test : std::span(grading_.cases).subspan(scorecard_.next_index())) {
    if (!test.is_call) break;
    evaluator.add(test.input);
  }
  evaluator.send();
}

void Grader::on_call_ended(CallEnd end) { end_case(std::move(end.result), end.is_json, end.claimed); }

void Grader::on_case_output(std::string_view piece) {
  scorecard_.add_output(piece);
  comparer_.add(scorecard_.next_index(), piece);
}

void Grader::end_case(CaseResult result, bool is_comparable, const std::optional<Usage>& claimed) {
  const std::size_t index = scorecard_.next_index();
  const Ending ending = result.ending;
  scorecard_.end_case(std::move(result), claimed);
  advance_soon();
  if (ending.status == Status::ok && is_comparable) return comparer_.finish(index);
  comparer_.drop(index);
  if (ending.status == Status::sandbox_error) return stop(ending);
  if (ending.status != Status::ok) return;
  const bool is_judged = grading_.cases[index].expected || checker_;
  scorecard_.decide(index, is_judged
                               ? std::optional<std::string>("returned a value that JSON has no form for")
                               : std::nullopt);
}

void Grader::on_finding(Comparer::Finding finding) {
  if (is_halted_) return;
  if (checker_ && !finding.checker_call.empty()) {
    return checker_->check(finding.index, std::move(finding.checker_call));
  }
  if (finding.is_too_long) limits_hit_.insert(Limit::output_kib);
  on_checked(finding.index, finding.matches, finding.is_too_long ? "was not given so long an output" : "");
}

void Grader::on_checked(std::size_t index, bool passes, const std::string& trouble) {
  std::optional<std::string> why_wrong;
  if (!passes) why_wrong = kWrongAnswer + (trouble.empty() ? "" : " (the checker " + trouble + ")");
  scorecard_.decide(index, why_wrong);
  advance_soon();
  resume();
}

// A program must not fill our memory by writing faster than its output is judged.
bool Grader::has_room() const {
  return comparer_.waiting_bytes() + (checker_ ? checker_->waiting_bytes() : 0) < 4 * kMiB;
}

// The wait is not the program's fault, unless it has written more than any right answer needs.
bool Grader::takes_more() {
  if (!is_held_up_ && has_room()) return true;
  is_held_up_ = true;
  if (scorecard_.is_output_too_long()) return false;
  if (program_) program_->pause_clock();
  if (evaluator_) evaluator_->pause_clock();
  return false;
}

void Grader::resume() {
  if (!is_held_up_ || !has_room()) return;
  is_held_up_ = false;
  if (evaluator_) evaluator_->resume();
  if (program_ && program_->has_started()) {
    program_->process().resume_output();
    program_->resume_clock();
  }
}

void Grader::halt(const Ending& ending) {
  is_halted_ = true;
  if (program_) program_->stop(ending);
  if (evaluator_) evaluator_->halt(ending);
  if (checker_) checker_->stop();
}

void Grader::on_cell_ended(Outcome outcome) {
  halt(outcome.ending);
  if (checker_ && !checker_->has_loaded() && outcome.ending.cause == Cause::total_s) {
    outcome.ending = Ending::fault(Cause::checker_failed, "it took all of grading.total_s");
  }
  cpus_.reset();
  outcome.output = std::move(output_);
  outcome.errors = std::move(errors_);
  outcome.limits_hit.merge(limits_hit_);
  if (outcome.output.is_cut() || outcome.errors.is_cut()) outcome.limits_hit.insert(Limit::output_kib);
  if (build_) outcome.build = build_->usage;
  if (build_ && outcome.ending.cause == Cause::build_failed) {
    outcome.exit_code = build_->exit_code;
    outcome.signal = build_->signal;
    outcome.exec_errno = build_->exec_errno;
  }
  scorecard_.sum_up(outcome);
  for (const Stream stream : kStreams) {
    for_each_piece(events_.output ? outcome.buffer_of(stream).text() : "",
                   [&](std::string_view piece) { events_.output(stream, piece); });
  }
  std::exchange(events_.ended, nullptr)(std::move(outcome));
}

}  // namespace sandboxd
