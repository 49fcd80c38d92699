#include "supervisor/execution.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include "loop/log.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestClaim = 6min;  // more than a template may take to start
constexpr auto kLongestDelivery = 5min;
constexpr auto kLongestDeath = 60s;
constexpr auto kCollectionGrace = 2s;  // after a cancellation
constexpr Clock::duration kWatchPeriod = 20ms;
constexpr const char* kHostMemory = "the host ran out of memory";

bool has_hung_up(const Fd& socket) {
  pollfd peer{.fd = socket.get()};
  return ::poll(&peer, 1, 0) == 1;
}

}  // namespace

Execution::Execution(EventLoop& loop, const Plan& plan, Means means, Events events)
    : loop_(loop), plan_(plan), means_(std::move(means)), events_(std::move(events)), timer_(loop) {
  outcome_.started_fresh = plan.starts_fresh();
  claim();
}

void Execution::claim() {
  cell_ = means_.pool->take(plan_);
  cell_->keep_until_gone(means_.grant.memory);
  cell_->listen({.ready = [this] { deliver(); },
                 .lost = [this](Cell::Loss loss, const std::string& cause) { lose_cell(loss, cause); },
                 .exited = [this](const wire::JobExit& exit) { take_exit(exit); },
                 .refused = events_.refused});
  if (cell_->is_ready()) deliver();
  if (state_ == State::claiming && !is_stopped_) {
    timer_.after(kLongestClaim, [this] { stop(Status::sandbox_error, "no cell became ready in time"); });
  }
}

// A job that has not begun can have another cell. What struck this one may have struck the spares too, so it
// waits for word of that.
bool Execution::claim_again() {
  constexpr std::array kPauses{5ms, 25ms, 125ms};
  if (streams_) streams_->catch_up();
  if (has_started_ || is_stopped_ || retries_ == kPauses.size()) return false;
  if (input_ && plan_.job.uploads_files()) return false;  // what was sent went with the cell
  input_.reset();
  streams_.reset();
  cell_.reset();
  state_ = State::claiming;
  timer_.after(kPauses.at(retries_++), [this] { claim(); });
  return true;
}

void Execution::lose_cell(Cell::Loss loss, const std::string& cause) {
  if (state_ >= State::emptying || (loss == Cell::Loss::fault && claim_again())) return;
  if (loss == Cell::Loss::broken_policy) refusal_ = Refusal{Reason::unavailable, cause, "/policy"};
  if (loss == Cell::Loss::no_dataset) refusal_ = Refusal{Reason::not_found, cause, "/datasets"};
  stop(Status::sandbox_error, cause);
  if (state_ == State::claiming) return;
  // No exit will be reported.
  if (has_started_) outcome_.usage.wall = Clock::now() - started_;
  empty(Clock::now() + kLongestDeath);
}

void Execution::deliver() {
  if (is_stopped_) return;
  if (const wire::CgroupLimits wanted = cgroup_limits(plan_.limits); wanted != cell_->limits()) {
    // A fresh interpreter that has preloaded much may be past the job's limit already.
    if (wanted.memory_mib * kMiB < cell_->parts().meter.peak_memory_bytes()) {
      return stop(Status::memory_limit);
    }
    return cell_->set_limits(wanted);
  }
  state_ = State::delivering;
  delivered_from_ = Clock::now();
  input_ = std::make_unique<JobInput>(plan_, cell_->parts(), events_.wants_upload);
  streams_ = std::make_unique<JobStreams>(
      loop_, plan_, cell_->parts(), outcome_,
      JobStreams::Events{[this](Clock::time_point when) { start(when); }, events_.output});
  timer_.after(kLongestDelivery, [this] {
    if (input_->awaits_file()) {
      return stop(Status::cancelled, "because its files did not arrive in 5 minutes");
    }
    stop(Status::sandbox_error, "the job's files were not in place in time");
  });
}

void Execution::start(Clock::time_point when) {
  has_started_ = true;
  started_ = std::clamp(when, admitted_, Clock::now());
  outcome_.usage.start = started_ - admitted_;
  cell_->steps().add("deliver", std::max(started_ - delivered_from_, {}));
  events_.started(outcome_.started_fresh);
  input_->ask_for_stdin();
  if (state_ != State::delivering) return;
  state_ = State::running;
  if (is_stopped_) return;
  const double first_look = std::min(plan_.limits.of(Limit::wall_s), plan_.limits.of(Limit::cpu_s));
  timer_.after(std::min(kWatchPeriod, from_seconds(first_look)), [this] { keep_watch(); });
}

// The kernel has no limit on a cgroup's total CPU time, and v1 kills only one process for memory.
void Execution::keep_watch() {
  const Cell::Parts& cell = cell_->parts();
  note_disk();
  if (cell.meter.was_killed_for_memory()) return stop(memory_status(), kHostMemory);
  const Clock::duration wall_left = started_ + from_seconds(plan_.limits.of(Limit::wall_s)) - Clock::now();
  Clock::duration pause = std::min(kWatchPeriod, wall_left);
  if (plan_.limits[Limit::cpu_s]) {
    const Clock::duration cpu_left =
        from_seconds(plan_.limits.of(Limit::cpu_s)) - (cell.meter.cpu_time() - cell.cpu_before_job);
    if (cpu_left <= 0s) return stop(Status::cpu_limit);
    pause = std::min(pause, std::max<Clock::duration>(cpu_left, 1ms));
  }
  if (wall_left <= 0s) return stop(Status::timeout);
  timer_.after(pause, [this] { keep_watch(); });
}

// The kernel counts a kill the same whether the job's limit or the host's memory ran out.
Status Execution::memory_status() const {
  const std::uint64_t peak_mib = cell_->parts().meter.peak_memory_bytes() / kMiB;
  return peak_mib + 4 >= plan_.limits.whole(Limit::memory_mib) ? Status::memory_limit : Status::sandbox_error;
}

void Execution::note_disk() {
  struct statfs disk {};
  if (::fstatfs(cell_->parts().disk.get(), &disk) == 0 && (disk.f_bavail == 0 || disk.f_ffree == 0)) {
    outcome_.limits_hit.insert(Limit::disk_mib);
  }
}

void Execution::cancel(const std::string& why) {
  if (state_ != State::collecting) return stop(Status::cancelled, why);
  if (timer_.pending()) return;
  timer_.after(kCollectionGrace, [this, why] {
    cancelled_collection_ = why;
    ::shutdown(cell_->parts().init.get(), SHUT_RDWR);
  });
}

// The first cause wins.
void Execution::stop(Status status, const std::string& cause) {
  if (state_ >= State::emptying || std::exchange(is_stopped_, true)) return;
  outcome_.status = status;
  outcome_.cause = cause;
  if (state_ == State::claiming) return timer_.after({}, [this] { end(); });
  log::if_failed(cell_->parts().meter.kill());
  timer_.after(kLongestDeath, [this] { empty(Clock::now()); });
}

void Execution::take_exit(const wire::JobExit& exit) {
  if (state_ == State::claiming || state_ >= State::emptying) return;
  streams_->catch_up();
  const bool is_unexplained =
      !has_started_ && streams_->setup_failure().empty() && !cell_->parts().meter.was_killed_for_memory();
  if (is_unexplained && claim_again()) return;
  if (has_started_) {
    outcome_.usage.wall =
        std::max(Clock::time_point(std::chrono::nanoseconds(exit.monotonic_ns)) - started_, {});
  }
  judge(static_cast<int>(exit.wait_status));
  empty(Clock::now() + kLongestDeath);
}

void Execution::judge(int wait_status) {
  const bool was_killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
  // A job that ended by itself just ahead of our kill keeps its own ending.
  const bool was_stopped = is_stopped_ && was_killed;
  if (has_started_ && WIFEXITED(wait_status)) outcome_.exit_code = WEXITSTATUS(wait_status);
  if (has_started_ && WIFSIGNALED(wait_status)) outcome_.signal = WTERMSIG(wait_status);

  if (was_stopped) return;
  if (cell_->parts().meter.was_killed_for_memory()) {
    outcome_.status = memory_status();
    outcome_.cause = kHostMemory;
  } else if (!has_started_) {
    outcome_.status = Status::sandbox_error;
    outcome_.cause = streams_->setup_failure().empty() ? "the interpreter ended before the job began"
                                                       : streams_->setup_failure();
  } else if (was_killed && has_hung_up(cell_->parts().init)) {
    outcome_.status = Status::sandbox_error;
    outcome_.cause = "the cell's init was ended from outside";
  } else if (outcome_.signal) {
    outcome_.status = Status::signaled;
  } else {
    outcome_.status = outcome_.exit_code == 0 ? Status::ok : Status::error;
  }
}

void Execution::empty(Clock::time_point give_up_at) {
  state_ = State::emptying;
  const bool is_empty = cell_->is_still();
  if (!is_empty && Clock::now() < give_up_at) {
    std::ignore = cell_->parts().meter.kill();  // fails only where the cgroup is gone
    return timer_.after(1ms, [this, give_up_at] { empty(give_up_at); });
  }
  timer_.cancel();
  streams_->finish();
  input_->finish();
  measure();
  if (!is_empty) {
    outcome_.status = Status::sandbox_error;
    outcome_.cause = "the job's processes did not end when they were killed";
  }
  if (plan_.job.outputs.empty() || !has_started_ || outcome_.status == Status::sandbox_error) return end();
  collect();
}

void Execution::measure() {
  const Cell::Parts& cell = cell_->parts();
  Usage& usage = outcome_.usage;
  usage.cpu = std::max(cell.meter.cpu_time() - cell.cpu_before_job, 0us);
  usage.peak_memory_bytes = cell.meter.peak_memory_bytes();
  outcome_.refused_calls = cell_->refused_calls();
  note_disk();
  if (cell.meter.was_refused_a_process()) outcome_.limits_hit.insert(Limit::processes);
  // One busy thread with one CPU is throttled for a moment now and then, which is not worth a word.
  if (usage.wall > 10ms && cell.meter.throttled_time() > std::max<Clock::duration>(usage.wall / 20, 10ms)) {
    outcome_.limits_hit.insert(Limit::cpus);
  }
}

void Execution::collect() {
  state_ = State::collecting;
  std::ignore = cell_->parts().meter.kill();  // a held exit need not keep its memory meanwhile
  loop_.offload_apart([init = cell_->parts().init.get(), order = means_.order_artifacts(),
                       folder = means_.folder] { return collect_artifacts(init, order, folder); },
                      [this](Result<Collected> collected) {
                        if (collected) {
                          outcome_.artifacts = std::move(collected->artifacts);
                          outcome_.skipped = std::move(collected->skipped);
                          if (collected->is_over_limit) outcome_.limits_hit.insert(Limit::artifacts_mib);
                        } else {
                          outcome_.status = cancelled_collection_ ? Status::cancelled : Status::sandbox_error;
                          outcome_.cause = cancelled_collection_.value_or(collected.error().message);
                        }
                        end();
                      });
}

void Execution::end() {
  state_ = State::ended;
  if (outcome_.status == Status::timeout) outcome_.limits_hit.insert(Limit::wall_s);
  if (outcome_.status == Status::cpu_limit) outcome_.limits_hit.insert(Limit::cpu_s);
  if (outcome_.status == Status::memory_limit) outcome_.limits_hit.insert(Limit::memory_mib);
  if (outcome_.status == Status::sandbox_error && !refusal_) {
    log::warning("a job met a fault: " + outcome_.cause);
  }
  std::exchange(events_.ended, nullptr)(std::move(outcome_), std::move(refusal_));
}

}  // namespace sandboxd
