#include "supervisor/grading/comparer.h"

#include "base/codec/json.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// A string of JSON is one of Python's too, as long as it escapes neither "/" nor half of a surrogate pair.
std::string python_literal(const std::string& text) { return to_text(Json(text)); }

}  // namespace

// What is known of the output that is arriving.
class Comparer::Progress {
 public:
  explicit Progress(const Plan& plan) : grading_(plan.job.grading), limits_(plan.limits) {}

  std::optional<Finding> take(const Step& step) {
    const TestCase& test = grading_->cases[step.index];
    std::optional<Finding> finding;
    if (step.kind != Step::Kind::drop) add(test, step.piece);
    if (step.kind == Step::Kind::add) return finding;
    if (step.kind == Step::Kind::finish) finding = finish(test, step.index);
    comparison_.reset();
    held_ = std::string();
    is_too_long_ = false;
    return finding;
  }

  [[nodiscard]] std::size_t held_bytes() const { return held_.size(); }

 private:
  void add(const TestCase& test, std::string_view piece) {
    if (grading_->checker) {
      is_too_long_ = is_too_long_ || held_.size() + piece.size() > test.max_output_bytes(limits_);
      if (!is_too_long_) held_ += piece;
    } else if (test.expected) {
      if (!comparison_) {
        comparison_ = compare_with(*test.expected, grading_->comparison_for(test), grading_->tolerance);
      }
      comparison_->add(piece);
    }
  }

  Finding finish(const TestCase& test, std::size_t index) {
    if (!grading_->checker) return {index, !comparison_ || comparison_->finish()};
    if (is_too_long_) return {.index = index, .is_too_long = true};
    return {.index = index,
            .checker_call = "check(" + python_literal(test.input) + ", " +
                            (test.expected ? python_literal(*test.expected) : "None") + ", " +
                            python_literal(held_) + ")"};
  }

  std::shared_ptr<const Grading> grading_;
  Limits limits_;
  std::unique_ptr<Comparison> comparison_;
  std::string held_;
  bool is_too_long_ = false;
};

Comparer::Comparer(EventLoop& loop, EventLoop::Owner caller, const Plan& plan, Events events)
    : loop_(loop),
      caller_(caller),
      grading_(*plan.job.grading),
      events_(std::move(events)),
      progress_(std::make_shared<Progress>(plan)) {}

void Comparer::add(std::size_t index, std::string_view piece) {
  enqueue({Step::Kind::add, index, std::string(piece)});
}

void Comparer::finish(std::size_t index) { enqueue({Step::Kind::finish, index}); }

void Comparer::drop(std::size_t index) { enqueue({Step::Kind::drop, index}); }

void Comparer::enqueue(Step step) {
  waiting_bytes_ += sizeof step + step.piece.size();
  steps_.push_back(std::move(step));
  if (!is_working_) work();
}

void Comparer::work() {
  constexpr std::size_t kLightBytes = 32 * kKiB;
  const std::size_t bytes = waiting_bytes_;
  std::size_t effort = bytes;
  for (const Step& step : steps_) {
    const TestCase& test = grading_.cases[step.index];
    effort += test.expected_bytes() + (grading_.checker ? test.input.size() : 0);
  }
  is_working_ = true;
  auto compare = [progress = progress_, steps = std::exchange(steps_, {})] {
    std::vector<Finding> findings;
    for (const Step& step : steps) {
      if (auto finding = progress->take(step)) findings.push_back(std::move(*finding));
    }
    return findings;
  };
  const auto tell = [this, bytes](std::vector<Finding> findings) {
    waiting_bytes_ -= bytes;
    for (Finding& finding : findings) events_.found(std::move(finding));
    is_working_ = false;
    steps_.empty() ? events_.caught_up() : work();
  };
  loop_.offload_if(effort + progress_->held_bytes() > kLightBytes, caller_, std::move(compare),
                   lifetime_.guard(tell));
}

}  // namespace sandboxd
