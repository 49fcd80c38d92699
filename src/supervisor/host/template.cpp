#include "supervisor/host/template.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "base/codec/text.h"
#include "base/loop/log.h"
#include "supervisor/host/cell_handle.h"

namespace sandboxd {
namespace {

// To be made or changed, or for the exit of its job. An open session waits for neither.
bool waits_for_realm(const CellHandle* cell) {
  const bool runs_job = cell->events.exited && cell->limits().is_session == 0;
  return !cell->is_lost() && (!cell->is_ready() || runs_job);
}

}  // namespace

Template::Template(EventLoop& loop, LauncherLink& link, const ActivePolicy& policy, bool has_gpus)
    : loop_(loop),
      link_(link),
      policy_name_(policy.listing.name),
      id_(link.enroll(
          [this](wire::Notice::Kind kind, Packet packet) { on_notice(kind, std::move(packet)); })),
      next_look_(loop) {
  link_.send({.kind = wire::Request::Kind::open_realm,
              .realm = id_,
              .revision = policy.listing.revision | (has_gpus ? wire::kWithGpus : 0)});
  // Importing may sleep, so only time can tell here.
  next_look_.after(std::chrono::minutes(5),
                   [this] { close("the template took more than 5 minutes to start"); });
}

Template::~Template() {
  link_.forget(id_);
  close("the template was retired");
}

void Template::close(const char* why) {
  link_.send({.kind = wire::Request::Kind::close_realm, .realm = id_}, why);
}

void Template::attach(std::uint64_t id, CellHandle& cell) {
  cells_[id] = &cell;
  ++cells_made_;
  watch();
}

void Template::watch() {
  if (!next_look_.pending()) next_look_.after(HangMeter::kPeriod, [this] { look(); });
}

void Template::look() {
  if (state_ != State::ready || !exits_) return;
  const bool maker_hangs = maker_.hangs(awaits_answer_);
  if (maker_hangs || interpreter_.hangs(interpreter_has_work_ && !awaits_answer_)) {
    const char* why = maker_hangs ? "the cell maker hung" : "the template hung";
    close(why);
    // Not left to the launcher's notice, which a process that is slow to die would hold up.
    return on_notice(wire::Notice::Kind::realm_gone, {why});
  }
  if (!awaits_answer_) {
    if (!interpreter_has_work_ && std::ranges::none_of(cells_ | std::views::values, waits_for_realm)) return;
    awaits_answer_ = true;
    exits_->send({"?"});
  }
  watch();
}

// The kernel drops the cell maker's lock before it kills the rest of the realm. A pipe would not do, since an
// init that has just been forked would hold it open.
bool Template::is_dying() const { return ::lockf(life_lock_.get(), F_TEST, 0) == 0; }

void Template::on_notice(wire::Notice::Kind kind, Packet packet) {
  if (state_ != State::starting && state_ != State::ready) return;
  next_look_.cancel();
  if (kind == wire::Notice::Kind::realm_ready && packet.fds.size() == 4) {
    state_ = State::ready;
    life_lock_ = std::move(packet.fds[1]);
    maker_ = HangMeter(std::move(packet.fds[2]));
    interpreter_ = HangMeter(std::move(packet.fds[3]));
    exits_.emplace(
        loop_, std::move(packet.fds.front()), [this](Packet sent) { on_packet(std::move(sent)); }, [] {});
    watch();
  } else {
    const std::string cause =
        packet.bytes.empty() ? "the supervisor has too many open files" : printable(packet.bytes);
    failure_ = "policy " + in_quotes(policy_name_) +
               (state_ == State::ready ? " lost its template: " : " cannot start its interpreter: ") + cause;
    state_ = state_ == State::ready ? State::ended : State::failed_to_start;
    log::warning(failure_);
  }
  since_ = Clock::now();
  // A cell that is told may be destroyed, and take others, or this template, with it.
  const auto self = shared_from_this();
  for (auto next = cells_.begin(); next != cells_.end();) {
    const auto [id, cell] = *next;
    cell->follow_template();
    next = cells_.upper_bound(id);
  }
}

void Template::stop_rehearsals(const std::string& why) {
  allows_rehearsals_ = false;
  note_warm_up_problem("its cells no longer rehearse, since its warm_up failed in one: " + why);
}

void Template::note_warm_up_problem(std::string problem) {
  warm_up_problem_ = std::move(problem);
  log::warning("policy " + in_quotes(policy_name_) + ": " + warm_up_problem_);
}

void Template::on_maker_report(wire::MakerReport::Kind kind) {
  using Kind = wire::MakerReport::Kind;
  if (kind == Kind::template_continued || kind == Kind::init_continued) {
    return log::warning("policy " + in_quotes(policy_name_) + ": " +
                        (kind == Kind::init_continued ? "a cell's init" : "the template") +
                        " was stopped, and is continued");
  }
  awaits_answer_ = false;
  interpreter_has_work_ = kind == Kind::template_has_work;
}

void Template::on_packet(Packet packet) {
  maker_.note_progress();
  if (packet.bytes.size() == sizeof(wire::MakerReport)) {
    if (const auto report = packet.take_header<wire::MakerReport>()) on_maker_report(report->kind);
    return;
  }
  interpreter_.note_progress();
  if (packet.bytes.size() > sizeof(wire::JobExit)) return note_warm_up_problem(printable(packet.bytes));
  const auto exit = packet.take_header<wire::JobExit>();
  const auto cell = exit ? cells_.find(exit->cell) : cells_.end();
  if (cell != cells_.end()) cell->second->on_exit(*exit);
}

}  // namespace sandboxd
