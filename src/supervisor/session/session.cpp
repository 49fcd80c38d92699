#include "supervisor/session/session.h"

#include <algorithm>
#include <ranges>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "supervisor/session/code_step.h"
#include "supervisor/session/connection_step.h"
#include "supervisor/session/file_step.h"
#include "supervisor/session/snapshot_steps.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxSteps = 1024, kMaxCommands = 64, kMaxConnections = 256, kMaxAnswersUnderWay = 4;
// Between turns, a session is looked at less and less often.
constexpr Clock::duration kFirstLook = 100ms, kMaxTimeBetweenLooks = 2s;

bool is_command(Step::Lane lane) { return lane == Step::Lane::exec || lane == Step::Lane::process; }

CommandStep* as_process(Step& step) {
  auto* command = dynamic_cast<CommandStep*>(&step);
  return command != nullptr && command->is_in_background() ? command : nullptr;
}

}  // namespace

Session::Session(EventLoop& loop, AuditLog& audit, Admission& admission, const std::string& id, Order order,
                 const Demand& demand, Grant grant, Events events)
    : admission_(admission),
      owner_(order.caller),
      context_{.loop = loop,
               .audit = audit,
               .id = id,
               .plan = *order.plan,
               .cell = [this]() -> Cell& { return lease_->cell(); },
               .lost_interpreters =
                   [this] { return started_cell() != nullptr ? started_cell()->lost_interpreters() : 0; },
               .changed = [this] { advance_soon(); },
               .count_answer = [this] { return count_answer(); },
               .hold_bytes = [this](std::uint64_t bytes) { return admission_.hold_bytes(owner_, bytes); },
               .note_use = [this] { note_request(); }},
      share_(
          loop, admission, demand, {std::move(grant.cpus), std::move(grant.memory)},
          [this] { return started_cell(); }, [this] { advance_soon(); }),
      idle_timer_(loop),
      lifetime_timer_(loop),
      membership_(admission.sessions().join(
          {owner_, [this] { return started_cell() != nullptr ? started_cell()->memory_bytes() : 0; },
           std::bind_front(&Session::evict, this)})) {
  lease_ = std::make_unique<CellLease>(loop, std::move(order), Grant{.devices = std::move(grant.devices)},
                                       lease_events(std::move(events)),
                                       [this](const Ending& ending) { end_steps(ending); });
}

Session::~Session() {
  share_.stop_gauging();
  lease_->hold_memory(Reservation([memory = share_.take_memory(), evicted = std::move(evicted_)] {}));
}

Work::Events Session::lease_events(Events own) {
  Events events = own;
  // Its cell is not replaced once an upload has begun, so the gauge may keep it.
  events.wants_upload = [this, wants_upload = std::move(own.wants_upload)](const auto& path) {
    wants_upload(path);
    context_.loop.post(lifetime_.guard([this] { share_.gauge_turn(); }));
  };
  events.ready = [this, ready = std::move(own.ready)] {
    if (state_ != State::opening) return;
    open();
    ready();
  };
  events.ended = [ended = std::move(own.ended)](Outcome outcome) {
    if (outcome.ending.status == Status::ok) outcome.exit_code = 0;
    ended(std::move(outcome));
  };
  return events;
}

void Session::open() {
  state_ = State::open;
  last_active_ = Clock::now();
  const double lifetime_s = context_.plan.policy->rules.session_lifetime.count();
  lifetime_timer_.after(from_seconds(lifetime_s), [this, lifetime_s] {
    close({Status::timeout, Cause::lifetime_s,
           "ended after " + number_text(lifetime_s) + " s (the policy's session.lifetime_s)"});
  });
  advance_soon();
}

void Session::evict(const std::string& why, Reservation dying) {
  evicted_ = std::move(dying);
  take_no_more();
  lease_->stop(Ending::fault(Cause::host_out_of_memory, why));
}

void Session::stop(Ending ending) {
  if (ending.status != Status::cancelled) return close(std::move(ending));
  take_no_more();
  lease_->stop(std::move(ending));
}

// Steps that are under way go on for as long as the cell does.
void Session::close(Ending ending) {
  take_no_more();
  lease_->stop_gently(std::move(ending));
}

void Session::take_no_more() {
  state_ = State::ending;
  share_.stop_gauging();
  share_.go_to_foreground();  // dying takes CPU time too
  idle_timer_.cancel();
  lifetime_timer_.cancel();
}

void Session::end_steps(const Ending& ending) {
  if (ending.cause == Cause::session_restored) {
    const auto is_ahead = [](const auto& step) {
      return step->is_done() || dynamic_cast<const RestoreStep*>(step.get()) == nullptr;
    };
    for (const auto& step : steps_ | std::views::take_while(is_ahead)) step->on_session_end(ending);
    return;
  }
  take_no_more();
  const bool is_theirs_too = ending.status == Status::sandbox_error || ending.status == Status::cancelled;
  for (const auto& step : steps_) {
    step->on_session_end(
        is_theirs_too ? ending : Ending::cancelled(Cause::session_ended, "because its session ended"));
  }
}

bool Session::is_busy() const {
  return std::ranges::any_of(steps_, [](const auto& step) {
    return as_process(*step) == nullptr && step->lane() != Step::Lane::connection;
  });
}

Json Session::summary() const {
  Json processes = Json::array();
  for (const auto& step : steps_) {
    if (const CommandStep* process = as_process(*step)) processes.push_back(process->process_id());
  }
  Json summary{{"state", is_busy() ? "busy" : "idle"},
               {"calls", calls_},
               {"idle_s", is_busy() ? 0 : (Clock::now() - last_active_) / 1s},
               {"processes", processes}};
  summary.update(live_use().to_json());
  return summary;
}

void Session::note_request() {
  last_active_ = last_request_ = Clock::now();
  share_.go_to_foreground();
  look_soon();
}

// Under a strict budget, a write needs the memory that comes with a turn.
bool Session::needs_turn(const Step& step) const {
  if (admission_.is_strict() && step.lane() == Step::Lane::write) return true;
  return step.needs_turn() && (turn_loans_ == 0 || !step.has_begun());
}

Reservation Session::lend_turn() {
  ++turn_loans_;
  advance_soon();
  return Reservation(lifetime_.guard([this] {
    --turn_loans_;
    advance_soon();
  }));
}

Checked<> Session::take(const std::shared_ptr<Call>& call, SessionWork work) {
  last_active_ = Clock::now();
  if (auto* reply = std::get_if<ToolReply>(&work)) return take_reply(call, *reply);
  if (auto* details = std::get_if<SessionCall>(&work)) return take_call(call, std::move(*details));
  note_request();  // a call comes to the foreground only with its turn
  if (const auto* connection = std::get_if<ConnectCall>(&work)) {
    return take_connection(call, connection->port);
  }
  auto& file = std::get<FileCall>(work);
  file.user = TRY(grant_user(file.user, *context_.plan.policy));
  const std::size_t bytes = file.content.size();
  return add(call, std::make_shared<FileStep>(context_, drafts_, call, std::move(file)), bytes);
}

Checked<> Session::snapshot(const std::shared_ptr<Call>& call, SnapshotCall details) {
  note_request();
  return add(call, std::make_shared<SnapshotStep>(context_, call, *lease_, std::move(details)), kKiB);
}

Checked<> Session::restore(const std::shared_ptr<Call>& call, Plan plan,
                           std::function<void(const Plan&)> adopt) {
  const auto replace = [this, adopt = std::move(adopt)](Plan next, CellLease::Replaced done) {
    share_.stop_gauging();
    return lease_->replace(std::move(next),
                           [this, adopt, done = std::move(done)](const Checked<const Plan*>& restored) {
                             if (restored) {
                               context_.lost_interpreters_told = 0;
                               adopt(**restored);
                             }
                             done(restored);
                           });
  };
  note_request();
  const std::size_t bytes = plan.job.size_bytes();
  return add(call, std::make_shared<RestoreStep>(context_, call, std::move(plan), replace), bytes);
}

Checked<> Session::take_call(const std::shared_ptr<Call>& call, SessionCall details) {
  Plan plan = TRY(resolve_call(std::exchange(details.job, {}), context_.plan));
  const bool is_run = details.kind == SessionCall::Kind::run;
  // Commands overlap, each with its output.
  const std::size_t bytes =
      plan.job.size_bytes() + (is_run ? 0 : CommandStep::first_output_bytes(plan, details));
  const std::uint64_t number = calls_ + 1;
  if (is_run) {
    TRY(add(call, std::make_shared<CodeStep>(context_, call, number, std::move(plan), std::move(details)),
            bytes));
  } else if (std::cmp_less(std::ranges::count_if(steps_, is_command, &Step::lane), kMaxCommands)) {
    TRY(add(call, std::make_shared<CommandStep>(context_, call, number, std::move(plan), std::move(details)),
            bytes));
  } else {
    return refuse(Cause::too_many_requests,
                  "a session can have 64 commands at a time; try again when some have ended");
  }
  calls_ = number;
  return {};
}

Checked<> Session::take_connection(const std::shared_ptr<Call>& call, std::uint16_t port) {
  constexpr std::size_t kBufferBytes = 512 * kKiB;
  TRY(ConnectionStep::check_alone(*call));
  if (std::cmp_greater_equal(std::ranges::count(steps_, Step::Lane::connection, &Step::lane),
                             kMaxConnections)) {
    return refuse(Cause::too_many_requests, "a session can have 256 connections at a time; close some");
  }
  return add(call, std::make_shared<ConnectionStep>(context_, call, port), kBufferBytes);
}

Checked<> Session::take_reply(const std::shared_ptr<Call>& call, ToolReply& reply) {
  const auto first = std::ranges::find(steps_, Step::Lane::run, &Step::lane);
  auto* code = first != steps_.end() ? dynamic_cast<CodeStep*>(first->get()) : nullptr;
  if (code == nullptr || !code->take_reply(reply)) {
    return refuse(Cause::no_such_tool_call,
                  "the session is not waiting for a reply to call " + std::to_string(reply.call), "/call");
  }
  call->answer({{"id", context_.id}});
  return {};
}

Checked<> Session::add(const std::shared_ptr<Call>& call, std::shared_ptr<Step> step, std::size_t bytes) {
  if (steps_.size() >= kMaxSteps) {
    return refuse(Cause::too_many_requests,
                  "a session can have 1024 requests at a time; wait for their answers");
  }
  if (needs_turn(*step)) TRY(share_.turn().check_room());
  step->queued_bytes = TRY(admission_.hold_bytes(owner_, bytes));
  call->when_abandoned([weak = std::weak_ptr(step)] {
    const auto abandoned = weak.lock();
    if (!abandoned) return;
    if (CommandStep* process = as_process(*abandoned)) return process->resume_output();
    abandoned->cancel(Ending::caller_hung_up());
  });
  steps_.push_back(std::move(step));
  advance();
  return {};
}

bool Session::interrupt() {
  note_request();
  bool has_any = false;
  bool has_run = false;
  for (const auto& step : steps_) {
    if (step->is_done()) continue;
    const bool is_first_run = step->lane() == Step::Lane::run && !std::exchange(has_run, true);
    if (!is_first_run && step->lane() != Step::Lane::exec) continue;
    step->cancel(Ending::cancelled(Cause::interrupted, "by session.interrupt"));
    has_any = true;
  }
  return has_any;
}

std::optional<Session::Process> Session::find_process(const std::string& process_id) {
  note_request();
  for (const auto& step : steps_) {
    auto* process = dynamic_cast<CommandStep*>(step.get());
    if (process == nullptr || !process->has_begun() || process->process_id() != process_id) continue;
    return Process{process->is_done() ? nullptr : process, process->result()};
  }
  if (auto result = ended_processes_.find(process_id)) return Process{nullptr, std::move(result)};
  return std::nullopt;
}

Reservation Session::count_answer() {
  ++answers_under_way_;
  return Reservation(lifetime_.guard([this] {
    --answers_under_way_;
    advance_soon();
  }));
}

void Session::advance_soon() {
  if (!std::exchange(is_advance_due_, true)) context_.loop.post(lifetime_.guard([this] { advance(); }));
}

void Session::advance() {
  is_advance_due_ = false;
  if (state_ != State::open) return;
  const bool has_finished_one = drop_finished_steps();
  ended_processes_.trim();
  const std::vector<Step*> in_front = steps_in_front();
  const bool wants_turn =
      std::ranges::any_of(in_front, [this](const Step* step) { return needs_turn(*step); });
  const bool uses_turn = std::ranges::any_of(
      in_front, [this](const Step* step) { return needs_turn(*step) && step->has_begun(); });

  // Between two calls the session takes its place in the queue again.
  const bool is_between_calls = wants_turn && share_.turn().is_granted() && has_finished_one && !uses_turn;
  const bool has_become_idle = !wants_turn && (!share_.turn().is_resting() || has_finished_one);
  if (is_between_calls || has_become_idle) {
    share_.end_turn(may_grow());
    look_soon();
  }
  if (wants_turn) {
    share_.request_turn();
    if (!lease_->is_replacing()) share_.gauge_turn();
  }

  for (Step* step : in_front) {
    if (!step->has_begun() && answers_under_way_ >= kMaxAnswersUnderWay) continue;
    if (!step->is_done() && (share_.turn().is_granted() || !needs_turn(*step))) step->advance();
  }
}

bool Session::drop_finished_steps() {
  const std::size_t dropped = steps_.remove_if([this](const auto& step) {
    const CommandStep* process = step->is_done() ? as_process(*step) : nullptr;
    if (process != nullptr) ended_processes_.add(process->process_id(), process->result());
    return step->is_done();
  });
  if (dropped == 0) return false;
  last_active_ = last_request_ = Clock::now();
  return true;
}

std::vector<Step*> Session::steps_in_front() const {
  std::vector<Step*> in_front;
  bool has_run = false;
  bool has_file = false;
  for (const auto& step : steps_) {
    const Step::Lane lane = step->lane();
    if (is_command(lane) || lane == Step::Lane::connection ||
        !std::exchange(lane == Step::Lane::run ? has_run : has_file, true)) {
      in_front.push_back(step.get());
    }
    if (lane == Step::Lane::write) break;
  }
  return in_front;
}

bool Session::may_grow() const {
  return std::ranges::any_of(steps_, [](const auto& step) { return step->lane() != Step::Lane::read; });
}

// A stream of requests must not put every look off.
void Session::look_soon() {
  if (!idle_timer_.pending() || next_look_ > Clock::now() + kFirstLook) look_after(kFirstLook);
}

void Session::look_after(Clock::duration pause) {
  const double idle_s = context_.plan.idle_s();
  next_look_ = std::min(Clock::now() + pause, last_active_ + from_seconds(idle_s));
  idle_timer_.after(next_look_ - Clock::now(), [this, pause, idle_s] {
    const Clock::time_point now = Clock::now();
    const auto is_awaited = [](const auto& step) {
      const CommandStep* process = as_process(*step);
      if (process != nullptr) return !process->result()->waiters.empty();
      return step->lane() != Step::Lane::connection;
    };
    if (std::ranges::any_of(steps_, is_awaited)) last_active_ = now;
    if (now >= last_active_ + from_seconds(idle_s)) {
      const bool is_usual = idle_s == context_.plan.policy->rules.session_idle_time.count();
      return close({Status::timeout, Cause::idle_s,
                    "ended after " + number_text(idle_s) + " s without a request (the policy's " +
                        (is_usual ? "session" : "gpus") + ".idle_s)"});
    }
    const auto moves_file = [](const auto& step) {
      return step->lane() >= Step::Lane::read && step->has_begun();
    };
    const bool is_in_use = now < last_request_ + kFirstLook || std::ranges::any_of(steps_, moves_file);
    share_.look(is_in_use, may_grow());
    look_after(is_in_use ? kFirstLook : std::min(2 * pause, kMaxTimeBetweenLooks));
  });
}

}  // namespace sandboxd
