#include "supervisor/grading/checker.h"

#include "base/codec/json.h"
#include "base/codec/text.h"

namespace sandboxd {
namespace {

// It completes "The checker ...". The message of an exception could hold an expected answer.
std::string trouble_in(const CaseResult& result) {
  if (result.exception) return "raised " + printable(result.exception->type);
  return "ended as " + std::string(name_of(result.ending.status));
}

Ending not_loaded(const CaseResult& result) {
  std::string why = "it " + trouble_in(result);
  if (result.exception) why += ": " + in_quotes(result.exception->message);
  return Ending::fault(Cause::checker_failed, result.has_passed() ? "its `check` is not a function" : why);
}

}  // namespace

Checker::Checker(EventLoop& loop, Work::Order order, Events events)
    : plan_(plan_of_checker(*order.plan)), events_(std::move(events)) {
  order.plan = &plan_;
  const EventLoop::Owner caller = order.caller.worker_key();
  const auto halt_calls = [this](const Ending& ending) {
    if (evaluator_) evaluator_->halt(ending);
  };
  lease_ = std::make_unique<CellLease>(
      loop, std::move(order), Grant{},
      Work::Events{.ready = [this, &loop, caller] { load(loop, caller); },
                   .audit = events_.audit,
                   .ended = [this](const Outcome& outcome) { on_cell_ended(outcome); }},
      halt_calls);
}

void Checker::load(EventLoop& loop, EventLoop::Owner caller) {
  const auto keep_start = [this](std::string_view piece) {
    value_ = (value_ + std::string(piece.substr(0, 8))).substr(0, 8);
  };
  evaluator_ = std::make_unique<Evaluator>(
      loop, caller, lease_->cell(), plan_,
      Evaluator::Events{.value = keep_start,
                        .ended = [this](const CallEnd& end) { on_call_ended(end); },
                        .has_room = [] { return true; }});
  evaluator_->add("callable(check)");
  evaluator_->send();
}

void Checker::check(std::size_t index, std::string call) {
  waiting_bytes_ += call.size();
  evaluator_->add(checks_.emplace_back(index, std::move(call)).call);
  evaluator_->send();
}

void Checker::on_call_ended(const CallEnd& end) {
  const bool is_true = std::exchange(value_, {}) == "true" && end.is_json;
  const Ending& ending = end.result.ending;
  if (is_stopped_) return;
  if (ending.status == Status::sandbox_error || ending.cause == Cause::total_s) return events_.failed(ending);
  if (!has_loaded_) {
    has_loaded_ = is_true;
    return is_true ? events_.loaded() : events_.failed(not_loaded(end.result));
  }
  const std::size_t index = checks_.front().index;
  waiting_bytes_ -= checks_.front().call.size();
  checks_.pop_front();
  events_.checked(index, is_true, end.result.has_passed() ? "" : trouble_in(end.result));
}

void Checker::on_cell_ended(const Outcome& outcome) const {
  const Ending& ending = outcome.ending;
  const bool is_its_own_doing = ending.status != Status::sandbox_error && !has_loaded_;
  if (!is_stopped_) events_.failed(is_its_own_doing ? not_loaded(result_of(outcome)) : ending);
}

void Checker::stop() {
  is_stopped_ = true;
  lease_->stop({Status::ok});
}

}  // namespace sandboxd
