#include "supervisor/host/host_cell.h"

#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>

#include "base/codec/json.h"
#include "supervisor/host/plan_specs.h"

namespace sandboxd {

HostCell::HostCell(EventLoop& loop, LauncherLink& link, const Plan& plan, std::unique_ptr<CellHandle> handle,
                   Dispose dispose)
    : loop_(loop),
      link_(link),
      plan_(plan),
      handle_(std::move(handle)),
      dispose_(std::move(dispose)),
      loss_timer_(loop) {}

HostCell::~HostCell() {
  handle_->events = {};
  dispose_(std::move(handle_));
}

void HostCell::prepare(Events events) {
  events_ = std::move(events);
  handle_->claim();
  handle_->events = {.ready = [this] { prepare_next(); },
                     .lost = std::bind_front(&HostCell::lose, this),
                     .refused =
                         [this](const std::string& name) {
                           if (state_ == State::prepared) note_denial({Denial::Kind::syscall, name}, {});
                         }};
  if (handle_->is_ready()) prepare_next();
}

// Each step leads back here when it is done.
void HostCell::prepare_next() {
  if (state_ != State::preparing) return;
  const wire::CgroupLimits wanted =
      cgroup_limits(plan_.limits, plan_.policy->rules.isolation, plan_.job.is_session());
  if (wanted != handle_->limits()) {
    // A fresh interpreter that has preloaded much may be past the job's limit already.
    if (wanted.memory_mib * kMiB < handle_->peak_memory_bytes()) {
      return lose({Status::memory_limit, Cause::memory_mib});
    }
    return handle_->set_limits(wanted);
  }
  if (plan_.layer && !handle_->has_layer()) return handle_->attach_layer(*plan_.layer);
  if (plan_.has_gate() && !gate_) return open_gate();
  state_ = State::prepared;
  on_prepared(spec_of(plan_, gate_ ? gate_->variables() : Variables()));
  events_.ready();
}

void HostCell::open_gate() {
  auto gate =
      Gate::order(loop_, link_, plan_, handle_->init_socket(),
                  {.opened = [this] { prepare_next(); },
                   .broken = [this](const std::string& why) { lose(Ending::fault(Cause::cell_lost, why)); },
                   .denied =
                       [this](const std::string& destination, const std::string& reason) {
                         note_denial({Denial::Kind::network, destination}, reason);
                       },
                   .audit = events_.audit,
                   .install = events_.install});
  if (!gate) return lose(Ending::fault(Cause::setup_failed, gate.error().message));
  gate_ = std::move(*gate);
}

// It is told from the event loop, so that the handler may destroy the cell.
void HostCell::lose(Ending ending) {
  if (state_ == State::prepared) return on_lost(std::move(ending));
  if (std::exchange(state_, State::lost_unprepared) == State::lost_unprepared) return;
  loss_timer_.after({}, [this, ending = std::move(ending)] { raise_lost(ending); });
}

ProcessSpec HostCell::spec_for(const ProcessOrder& order) const {
  return spec_of(order, gate_ && order.kind == ProcessOrder::Kind::first ? gate_->setup_frames() : "");
}

// The log has the first of each. A job chooses the names of destinations, so only so many are told apart.
void HostCell::note_denial(Denial denial, const std::string& reason) {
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

CellCounters HostCell::host_counters() {
  if (gate_) gate_->catch_up();
  const CgroupMeter& meter = handle_->meter();
  return {cpu_time(), meter.memory_kills(), meter.refused_processes(), denials_};
}

std::optional<std::chrono::microseconds> HostCell::cpu_wait_time() const {
  return handle_->meter().cpu_wait_time().transform(
      [this](auto all) { return all - handle_->wait_before_job(); });
}

bool HostCell::is_disk_full() const {
  // ext4 refuses a write that would nearly fit, and gives back what it had reserved for it.
  const std::uint64_t slack_blocks = handle_->is_writable() ? 64 : 0;
  struct statfs disk {};
  return ::fstatfs(handle_->disk(), &disk) == 0 && (disk.f_bavail <= slack_blocks || disk.f_ffree == 0);
}

// A disk's file keeps the blocks of deleted files, and lacks those that are still in memory.
DiskUse HostCell::disk_use() const {
  struct statfs disk {};
  struct stat file {};
  if (::fstatfs(handle_->disk(), &disk) != 0) return {};
  const std::uint64_t used = (disk.f_blocks - disk.f_bfree) * static_cast<std::uint64_t>(disk.f_bsize);
  if (::fstat(handle_->disk_file(), &file) != 0) return {used};
  const std::uint64_t written = static_cast<std::uint64_t>(file.st_blocks) * 512;
  return {std::max(used, written), used - std::min(used, written)};
}

}  // namespace sandboxd
