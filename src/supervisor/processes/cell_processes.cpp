#include "supervisor/processes/cell_processes.h"

#include <algorithm>

#include "base/loop/log.h"
#include "supervisor/processes/code_process.h"
#include "supervisor/processes/command_process.h"
#include "supervisor/processes/connection_process.h"
#include "supervisor/processes/first_process.h"
#include "supervisor/processes/test_process.h"

namespace sandboxd {

CellProcesses::CellProcesses(EventLoop& loop, Enclosure& enclosure, CellSpec spec, Events events)
    : loop_(loop),
      enclosure_(enclosure),
      spec_(std::move(spec)),
      events_(std::move(events)),
      loss_timer_(loop),
      kill_timer_(loop),
      change_timer_(loop),
      background_(loop, spec_.background_bytes) {}

// It is told from the event loop, so that the handler may destroy the cell.
void CellProcesses::lose(Ending ending) {
  if (state_ == State::killed) empty_soon();  // no exit will be reported
  if (std::exchange(is_lost_, true)) return;
  loss_timer_.after({}, [this, ending = std::move(ending)]() mutable {
    if (first_ != nullptr) {
      first_->catch_up_on_start();  // whether it has started decides whether it may be tried again
    }
    std::exchange(events_.lost, nullptr)(std::move(ending));
  });
}

std::unique_ptr<CellProcess> CellProcesses::start(ProcessSpec spec, CellProcess::Listener& listener) {
  if (spec.kind == ProcessOrder::Kind::first) {
    state_ = State::live;
    enclosure_.events.exited = std::bind_front(&CellProcesses::on_first_exit, this);
    auto first = std::make_unique<FirstProcess>(*this, std::move(spec), listener);
    first_ = first.get();
    return first;
  }
  std::unique_ptr<LocalProcess> process;
  if (spec.kind == ProcessOrder::Kind::code) {
    process = std::make_unique<CodeProcess>(*this, std::move(spec), listener);
  } else if (spec.kind == ProcessOrder::Kind::test) {
    process = std::make_unique<TestProcess>(*this, std::move(spec), listener);
  } else if (spec.kind == ProcessOrder::Kind::connection) {
    process = std::make_unique<ConnectionProcess>(*this, spec.port, listener);
  } else {
    process = std::make_unique<CommandProcess>(*this, std::move(spec), listener);
  }
  others_.push_back(process.get());
  if (is_live()) process->on_helpers_changed();
  return process;
}

void CellProcesses::forget(const LocalProcess& process) {
  if (first_ == &process) first_ = nullptr;
  std::erase(others_, &process);
}

std::string CellProcesses::restart_frames(bool is_afresh) const {
  return spec_.restart_frames + (is_afresh ? spec_.start_afresh : spec_.start_warm);
}

void CellProcesses::start_helpers(std::unique_ptr<FrameStream> interpreter) {
  const auto tell_end = [this](const ProcessEnd& end, bool was_ready) {
    for_each_process([&](LocalProcess& process) { process.on_interpreter_end(end, was_ready); });
  };
  helpers_ = std::make_unique<SessionHelpers>(
      loop_, enclosure_, background_,
      SessionHelpers::Order{spec_, restart_frames(spec_.needs_new_interpreter)},
      SessionHelpers::Events{[this] { on_helpers_changed(); }, tell_end,
                             [this](Ending ending) { lose(std::move(ending)); }});
  helpers_->adopt_started(std::move(interpreter));
}

void CellProcesses::start_case_parent(std::unique_ptr<FrameStream> runner, bool is_fresh) {
  // A parent beside its case is one more process, which would matter under a tight limit.
  constexpr std::uint64_t kMinProcesses = 16;
  const bool may_fork = spec_.may_fork && spec_.processes >= kMinProcesses;
  const auto tell_change = [this] {
    if (!others_.empty()) others_.front()->on_helpers_changed();
  };
  const auto tell_end = [this](const ProcessEnd& end) {
    if (!others_.empty()) others_.front()->on_interpreter_end(end, true);
  };
  case_parent_ = std::make_unique<CaseParent>(
      loop_, enclosure_, background_, CaseParent::Order{may_fork, restart_frames(is_fresh), spec_.memory_mib},
      CaseParent::Events{tell_change, tell_end, [this](Ending ending) { lose(std::move(ending)); }},
      std::move(runner));
}

void CellProcesses::on_helpers_changed() {
  if (first_ != nullptr) first_->on_helpers_changed();
  if (others_.empty() && !file_server_) return;
  change_timer_.after({}, [this] {
    for_each_process([](LocalProcess& process) { process.on_helpers_changed(); });
    if (file_server_) file_server_->advance();
  });
}

// A process that is visited may end, and be destroyed.
void CellProcesses::for_each_process(const std::function<void(LocalProcess&)>& visit) {
  for (LocalProcess* process : std::vector(others_.begin(), others_.end())) {
    if (is_live() && std::ranges::count(others_, process) > 0) visit(*process);
  }
  if (is_live() && first_ != nullptr) visit(*first_);
}

void CellProcesses::transfer(const FileCall& call, std::function<void(Result<std::string>)> done) {
  if (!is_live()) return;
  if (!file_server_) {
    file_server_ = std::make_unique<FileServerLink>(loop_, enclosure_, spec_,
                                                    [this] { return helpers_->is_clearing(); });
  }
  file_server_->transfer(call, std::move(done));
}

void CellProcesses::on_first_exit(const wire::JobExit& exit) {
  if (first_ == nullptr || state_ > State::killed) return;
  first_->catch_up_on_start();  // which may start the helpers
  const ProcessEnd end = end_from_wait_status(static_cast<int>(exit.wait_status), exit.monotonic_ns);
  if (helpers_) return helpers_->on_first_exit(end);
  if (case_parent_) return case_parent_->on_first_exit(end);
  first_->note_exit(end);
  empty(Clock::now() + kMaxTimeToDie);
}

void CellProcesses::kill() {
  if (state_ != State::live) return;
  state_ = State::killed;
  log::if_failed(enclosure_.kill());
  file_server_.reset();
  if (helpers_) helpers_->halt();
  if (case_parent_) case_parent_->halt();
  events_.killed();
  if (spec_.is_session || spec_.has_cases || is_lost_) return empty_soon();
  kill_timer_.after(kMaxTimeToDie, [this] { empty(Clock::now()); });
}

void CellProcesses::empty_soon() {
  kill_timer_.after({}, [this] { empty(Clock::now() + kMaxTimeToDie); });
}

void CellProcesses::empty(Clock::time_point give_up_at) {
  state_ = State::emptying;
  const bool is_empty = enclosure_.is_still();
  const bool is_shut = is_empty && events_.is_shut();
  if (!is_shut && Clock::now() < give_up_at) {
    std::ignore = enclosure_.kill();  // fails only where the cgroup is gone
    return kill_timer_.after(std::chrono::milliseconds(1), [this, give_up_at] { empty(give_up_at); });
  }
  state_ = State::empty;
  kill_timer_.cancel();
  while (!others_.empty()) others_.front()->end({});
  if (first_ != nullptr) first_->end_with_cell(is_empty);
}

void CellProcesses::drop_helpers() {
  enclosure_.events = {};
  helpers_.reset();
  case_parent_.reset();
}

void CellProcesses::reseed() {
  if (helpers_ && helpers_->has_idle_interpreter()) {
    helpers_->interpreter()->send(wire::frame(wire::Frame::reseed));
  }
}

std::uint64_t CellProcesses::own_processes() const {
  return (helpers_ ? helpers_->process_count() : 0) + (file_server_ ? 1 : 0);
}

std::uint64_t CellProcesses::lost_interpreters() const {
  return helpers_ ? helpers_->lost_interpreters() : 0;
}

}  // namespace sandboxd
