#include "supervisor/grading/scorecard.h"

#include <algorithm>

#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// Of each text of a case that has an `expect`.
constexpr std::uint64_t kExcerptBytes = 4 * kKiB;

void take_ending(Outcome& outcome, const CaseResult& failed) {
  outcome.ending = failed.ending;
  outcome.exit_code = failed.exit_code;
  outcome.signal = failed.signal;
  outcome.exec_errno = failed.exec_errno;
  outcome.exception = failed.exception;
  // Whoever looks only at the exit code must not see a success.
  if (outcome.exit_code.value_or(0) == 0) {
    outcome.exit_code = failed.ending.status == Status::error ? std::optional(1) : std::nullopt;
  }
}

}  // namespace

Scorecard::Scorecard(const Plan& plan) : plan_(plan), grading_(*plan.job.grading), output_(text_limit(0)) {}

bool Scorecard::wants_more() const {
  return next_index() < grading_.cases.size() && !(has_failure_ && grading_.stops_at_failure);
}

std::size_t Scorecard::text_limit(std::size_t index) const {
  const std::uint64_t limit = plan_.limits.whole(Limit::output_kib) * kKiB;
  const bool is_wanted_whole = index < grading_.cases.size() && !grading_.cases[index].expected;
  return is_wanted_whole ? limit : std::min(limit, kExcerptBytes);
}

bool Scorecard::is_output_too_long() const {
  return next_index() < grading_.cases.size() &&
         output_.total_bytes() > grading_.cases[next_index()].max_output_bytes(plan_.limits);
}

void Scorecard::end_case(CaseResult result, const std::optional<Usage>& claimed) {
  const std::size_t index = next_index();
  result.output = std::exchange(output_, OutputBuffer(text_limit(index + 1)));
  if (claimed) claims_.emplace_back(index, *claimed);
  if (results_.emplace_back(std::move(result)).has_passed()) {
    undecided_.insert(index);
  } else {
    settle(index);
  }
}

void Scorecard::decide(std::size_t index, const std::optional<std::string>& why_wrong) {
  undecided_.erase(index);
  if (why_wrong) {
    results_[index].kind = CaseResult::Kind::wrong;
    results_[index].ending = {Status::error, Cause::wrong_answer, *why_wrong};
  }
  settle(index);
}

// Keeps of a case only what helps, and what the result has room for.
void Scorecard::settle(std::size_t index) {
  CaseResult& result = results_[index];
  const bool has_expect = grading_.cases[index].expected.has_value();
  has_failure_ = has_failure_ || result.has_failed();
  if (result.has_passed() && has_expect) {
    result = {result.kind, result.ending, result.wall, result.cpu, result.peak_memory_bytes};
    return;
  }
  const auto limit = [&] { return std::min<std::uint64_t>(text_limit(index), text_room_); };
  if (result.errors && result.errors->total_bytes() == 0) result.errors.reset();
  for (std::optional<OutputBuffer>* stream : {&result.output, &result.errors}) {
    if (!*stream) continue;
    (*stream)->shrink_to(limit());
    text_room_ -= (*stream)->held_bytes();
    has_cut_output_ = has_cut_output_ || (!has_expect && (*stream)->is_cut());
  }
  if (!result.exception) return;
  for (std::string* text : {&result.exception->message, &result.exception->traceback}) {
    *text = std::string(without_partial_end(std::string_view(*text).substr(0, limit())));
    text_room_ -= text->size();
  }
}

// The calls that returned share the kernel's total, in the proportions that the job has claimed.
void Scorecard::share_out_time() {
  for (const auto& [measured, claimed] :
       {std::pair{&CaseResult::wall, &Usage::wall}, {&CaseResult::cpu, &Usage::cpu}}) {
    std::chrono::duration<double> total{};
    std::chrono::duration<double> all_claimed{};
    const auto claim_in = [&](const Usage& usage) { return usage.*claimed + std::chrono::nanoseconds(1); };
    for (const auto& [index, usage] : claims_) {
      total += results_[index].*measured;
      all_claimed += claim_in(usage);
    }
    for (const auto& [index, usage] : claims_) {
      results_[index].*measured =
          std::chrono::round<std::chrono::nanoseconds>(total * (claim_in(usage) / all_claimed));
    }
  }
}

void Scorecard::sum_up(Outcome& outcome) {
  for (const std::size_t index : std::exchange(undecided_, {})) {
    results_[index].kind =
        outcome.ending.status == Status::ok ? CaseResult::Kind::skipped : CaseResult::Kind::ended;
    results_[index].ending = outcome.ending;
    settle(index);
  }
  share_out_time();
  if (has_cut_output_) outcome.limits_hit.insert(Limit::output_kib);

  const auto failed = std::ranges::find_if(results_, &CaseResult::has_failed);
  // Any other ending of the cell is not the program's doing, and is what its caller must learn.
  const bool is_graded = outcome.ending.status == Status::ok || outcome.ending.cause == Cause::total_s ||
                         outcome.ending.cause == Cause::snapshots_full;
  if (failed != results_.end()) {
    if (is_graded) take_ending(outcome, *failed);
    if (grading_.stops_at_failure) results_.erase(failed + 1, results_.end());
  }
  if (outcome.ending.status == Status::ok) outcome.exit_code = 0;
  outcome.cases = std::move(results_);
  for (const CaseResult& result : outcome.cases) {
    if (const auto limit = limit_behind(result.ending.cause)) outcome.limits_hit.insert(*limit);
  }
}

}  // namespace sandboxd
