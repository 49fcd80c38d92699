#include "supervisor/native/native_cell.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

#include "base/codec/json.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/cell/setup_frames.h"
#include "supervisor/native/code_process.h"
#include "supervisor/native/command_process.h"
#include "supervisor/native/connection_process.h"
#include "supervisor/native/first_process.h"
#include "supervisor/native/output_reader.h"
#include "supervisor/native/test_process.h"

namespace sandboxd {

NativeCell::NativeCell(EventLoop& loop, LauncherLink& link, const Plan& plan,
                       std::unique_ptr<CellHandle> handle, Dispose dispose)
    : loop_(loop),
      link_(link),
      plan_(plan),
      handle_(std::move(handle)),
      dispose_(std::move(dispose)),
      loss_timer_(loop),
      kill_timer_(loop),
      change_timer_(loop),
      background_(loop, std::min(plan.limits.whole(Limit::output_kib), std::uint64_t{16}) * kKiB) {}

NativeCell::~NativeCell() {
  handle_->events = {};
  dispose_(std::move(handle_));
}

void NativeCell::prepare(Events events) {
  events_ = std::move(events);
  handle_->watch_template();
  handle_->events = {.ready = [this] { prepare_next(); }, .lost = std::bind_front(&NativeCell::lose, this)};
  if (handle_->is_ready()) prepare_next();
}

// Each step leads back here when it is done.
void NativeCell::prepare_next() {
  if (is_lost_) return;
  const wire::CgroupLimits wanted = cgroup_limits(plan_.limits, plan_.job.is_session());
  if (wanted != handle_->limits()) {
    // A fresh interpreter that has preloaded much may be past the job's limit already.
    if (wanted.memory_mib * kMiB < peak_memory_bytes()) {
      return lose({Status::memory_limit, Cause::memory_mib});
    }
    return handle_->set_limits(wanted);
  }
  if (plan_.layer && !handle_->has_layer()) return handle_->attach_layer(*plan_.layer);
  if (plan_.has_gate() && !gate_) return open_gate();
  events_.ready();
}

void NativeCell::open_gate() {
  auto gate =
      Gate::order(loop_, link_, plan_, handle_->init_socket(),
                  {.opened = [this] { prepare_next(); },
                   .broken = [this](const std::string& why) { lose(Ending::fault(Cause::cell_lost, why)); },
                   .denied =
                       [this](const std::string& destination, const std::string& reason) {
                         note_denial({Denial::Kind::network, destination}, reason);
                       },
                   .audit = events_.audit});
  if (!gate) return lose(Ending::fault(Cause::setup_failed, gate.error().message));
  gate_ = std::move(*gate);
}

// It is told from the event loop, so that the handler may destroy the cell.
void NativeCell::lose(Ending ending) {
  if (state_ == State::killed) empty_soon();  // no exit will be reported
  if (std::exchange(is_lost_, true)) return;
  loss_timer_.after({}, [this, ending = std::move(ending)]() mutable {
    if (first_ != nullptr) {
      first_->catch_up_on_start();  // whether it has started decides whether it may be tried again
    }
    std::exchange(events_.lost, nullptr)(std::move(ending));
  });
}

std::unique_ptr<CellProcess> NativeCell::start(const ProcessOrder& order, CellProcess::Listener& listener) {
  if (order.kind == ProcessOrder::Kind::first) {
    state_ = State::live;
    handle_->events.exited = std::bind_front(&NativeCell::on_first_exit, this);
    handle_->events.refused = [this](const std::string& name) {
      note_denial({Denial::Kind::syscall, name}, {});
    };
    auto first = std::make_unique<FirstProcess>(*this, plan_, listener,
                                                default_frames(plan_) + (gate_ ? gate_->setup_frames() : ""));
    first_ = first.get();
    return first;
  }
  std::unique_ptr<NativeProcess> process;
  if (order.kind == ProcessOrder::Kind::code) {
    process = std::make_unique<CodeProcess>(*this, order, listener);
  } else if (order.kind == ProcessOrder::Kind::test) {
    process = std::make_unique<TestProcess>(*this, *order.plan, listener);
  } else if (order.kind == ProcessOrder::Kind::connection) {
    process = std::make_unique<ConnectionProcess>(*this, order.port, listener);
  } else {
    process = std::make_unique<CommandProcess>(*this, order, listener);
  }
  others_.push_back(process.get());
  if (is_live()) process->on_helpers_changed();
  return process;
}

void NativeCell::forget(const NativeProcess& process) {
  if (first_ == &process) first_ = nullptr;
  std::erase(others_, &process);
}

std::string NativeCell::restart_frames(bool is_afresh) const {
  return default_frames(plan_) + (gate_ ? variable_frames(gate_->variables()) : "") +
         environment_frames(plan_) + start_frame(plan_, is_afresh);
}

void NativeCell::start_helpers(std::unique_ptr<FrameStream> interpreter) {
  const auto tell_end = [this](const ProcessEnd& end, bool was_ready) {
    for_each_process([&](NativeProcess& process) { process.on_interpreter_end(end, was_ready); });
  };
  helpers_ = std::make_unique<SessionHelpers>(
      loop_, *handle_, background_,
      SessionHelpers::Order{plan_.policy->rules.allow.subprocess, restart_frames(plan_.needs_new_interpreter),
                            &plan_},
      SessionHelpers::Events{[this] { on_helpers_changed(); }, tell_end,
                             [this](Ending ending) { lose(std::move(ending)); }});
  helpers_->adopt_started(std::move(interpreter));
}

void NativeCell::start_case_parent(std::unique_ptr<FrameStream> runner, bool is_fresh) {
  // A parent beside its case is one more process, which would matter under a tight limit.
  constexpr std::uint64_t kMinProcesses = 16;
  const bool may_fork =
      plan_.policy->rules.allow.subprocess && plan_.limits.whole(Limit::processes) >= kMinProcesses;
  const auto tell_change = [this] {
    if (!others_.empty()) others_.front()->on_helpers_changed();
  };
  const auto tell_end = [this](const ProcessEnd& end) {
    if (!others_.empty()) others_.front()->on_interpreter_end(end, true);
  };
  case_parent_ = std::make_unique<CaseParent>(
      loop_, *handle_, background_,
      CaseParent::Order{may_fork, restart_frames(is_fresh), plan_.limits.whole(Limit::memory_mib)},
      CaseParent::Events{tell_change, tell_end, [this](Ending ending) { lose(std::move(ending)); }},
      std::move(runner));
}

void NativeCell::on_helpers_changed() {
  if (first_ != nullptr) first_->on_helpers_changed();
  if (others_.empty() && !file_server_) return;
  change_timer_.after({}, [this] {
    for_each_process([](NativeProcess& process) { process.on_helpers_changed(); });
    if (file_server_) file_server_->advance();
  });
}

// A process that is visited may end, and be destroyed.
void NativeCell::for_each_process(const std::function<void(NativeProcess&)>& visit) {
  for (NativeProcess* process : std::vector(others_.begin(), others_.end())) {
    if (is_live() && std::ranges::count(others_, process) > 0) visit(*process);
  }
  if (is_live() && first_ != nullptr) visit(*first_);
}

void NativeCell::transfer(const FileCall& call, std::function<void(Result<std::string>)> done) {
  if (!is_live()) return;
  if (!file_server_) {
    file_server_ =
        std::make_unique<FileServerLink>(loop_, *handle_, plan_, [this] { return helpers_->is_clearing(); });
  }
  file_server_->transfer(call, std::move(done));
}

// The log has the first of each. A job chooses the names of destinations, so only so many are told apart.
void NativeCell::note_denial(Denial denial, const std::string& reason) {
  constexpr std::size_t kMaxDestinations = 64;
  const auto is_of_network = [](const auto& entry) { return entry.first.kind == Denial::Kind::network; };
  if (denial.kind == Denial::Kind::network && !denials_.contains(denial) &&
      std::cmp_greater_equal(std::ranges::count_if(denials_, is_of_network), kMaxDestinations)) {
    denial.name = "(others)";
  }
  if (denials_[denial]++ > 0) return;
  Json facts = denial.to_json();
  if (!reason.empty()) facts["reason"] = reason;
  events_.audit("job.denial", std::move(facts));
}

void NativeCell::on_first_exit(const wire::JobExit& exit) {
  if (first_ == nullptr || state_ > State::killed) return;
  first_->catch_up_on_start();  // which may start the helpers
  const ProcessEnd end = end_from_wait_status(static_cast<int>(exit.wait_status), exit.monotonic_ns);
  if (helpers_) return helpers_->on_first_exit(end);
  if (case_parent_) return case_parent_->on_first_exit(end);
  first_->note_exit(end);
  empty(Clock::now() + kMaxTimeToDie);
}

void NativeCell::kill() {
  if (state_ == State::collecting) ::shutdown(handle_->init_socket(), SHUT_RDWR);
  if (state_ != State::live) return;
  state_ = State::killed;
  log::if_failed(handle_->kill());
  file_server_.reset();
  if (helpers_) helpers_->halt();
  if (case_parent_) case_parent_->halt();
  events_.killed();
  if (plan_.job.is_session() || plan_.job.grading || is_lost_) return empty_soon();
  kill_timer_.after(kMaxTimeToDie, [this] { empty(Clock::now()); });
}

void NativeCell::empty_soon() {
  kill_timer_.after({}, [this] { empty(Clock::now() + kMaxTimeToDie); });
}

void NativeCell::empty(Clock::time_point give_up_at) {
  state_ = State::emptying;
  const bool is_empty = handle_->is_still();
  const bool is_shut = is_empty && (!gate_ || gate_->close());
  if (!is_shut && Clock::now() < give_up_at) {
    std::ignore = handle_->kill();  // fails only where the cgroup is gone
    return kill_timer_.after(std::chrono::milliseconds(1), [this, give_up_at] { empty(give_up_at); });
  }
  state_ = State::empty;
  kill_timer_.cancel();
  while (!others_.empty()) others_.front()->end({});
  if (first_ != nullptr) first_->end_with_cell(is_empty);
}

void NativeCell::collect(CollectOrder order, std::function<void(Result<>)> done) {
  state_ = State::collecting;
  std::ignore = handle_->kill();  // a held exit need not keep its memory meanwhile
  const std::string folder = plan_.environment ? plan_.environment->folder : "";
  loop_.offload_apart([init = handle_->init_socket(), folder,
                       order = std::move(order)] { return read_outputs(init, folder, order); },
                      std::move(done));
}

void NativeCell::save(const SaveOrder& order, SaveOrder::Done done) {
  handle_->events = {};
  // Their sockets may hold files of the cell, which keep it mounted.
  helpers_.reset();
  case_parent_.reset();
  handle_->save(order, std::move(done));
}

CellCounters NativeCell::counters() {
  if (gate_) gate_->catch_up();
  const CgroupMeter& meter = handle_->meter();
  return {cpu_time(), meter.memory_kills() + own_memory_kills_, meter.refused_processes(), denials_};
}

std::optional<std::chrono::microseconds> NativeCell::cpu_wait_time() const {
  return handle_->meter().cpu_wait_time().transform(
      [this](auto all) { return all - handle_->wait_before_job(); });
}

std::uint64_t NativeCell::peak_memory_bytes() const {
  return std::max(handle_->meter().peak_memory_bytes(), own_peak_bytes_);
}

bool NativeCell::is_disk_full() const {
  // ext4 refuses a write that would nearly fit, and gives back what it had reserved for it.
  const std::uint64_t slack_blocks = handle_->is_writable() ? 64 : 0;
  struct statfs disk {};
  return ::fstatfs(handle_->disk(), &disk) == 0 && (disk.f_bavail <= slack_blocks || disk.f_ffree == 0);
}

// A disk's file keeps the blocks of deleted files, and lacks those that are still in memory.
DiskUse NativeCell::disk_use() const {
  struct statfs disk {};
  struct stat file {};
  if (::fstatfs(handle_->disk(), &disk) != 0) return {};
  const std::uint64_t used = (disk.f_blocks - disk.f_bfree) * static_cast<std::uint64_t>(disk.f_bsize);
  if (::fstat(handle_->disk_file(), &file) != 0) return {used};
  const std::uint64_t written = static_cast<std::uint64_t>(file.st_blocks) * 512;
  return {std::max(used, written), used - std::min(used, written)};
}

bool NativeCell::has_background_work() const {
  const std::uint64_t own_processes = (helpers_ ? helpers_->process_count() : 0) + (file_server_ ? 1 : 0);
  return handle_->meter().processes() > own_processes;
}

// Under cgroup v1 each socket gets some buffers whatever the limit, so many sockets can pass it. No one
// process owns them, so all are killed. A session keeps its files.
void NativeCell::enforce_memory_limit() {
  if (!is_live() || handle_->meter().unlimited_socket_bytes() < kMiB) return;
  const std::uint64_t held_bytes = memory_bytes();
  if (held_bytes <= plan_.limits.whole(Limit::memory_mib) * kMiB) return;
  own_peak_bytes_ = std::max(own_peak_bytes_, held_bytes);
  ++own_memory_kills_;
  log::if_failed(handle_->kill());
}

std::uint64_t NativeCell::lost_interpreters() const { return helpers_ ? helpers_->lost_interpreters() : 0; }

}  // namespace sandboxd
