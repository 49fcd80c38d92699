#include "supervisor/run/run.h"

#include <algorithm>
#include <csignal>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

// The kernel has no limit on a cgroup's total CPU time, so a run is looked at this often.
constexpr Clock::duration kWatchPeriod = 20ms, kWatchPeriodWhenQuiet = 250ms;
// A look that comes so late shows that the supervisor has been stalled.
constexpr Clock::duration kMaxLateness = 100ms;
constexpr auto kMaxDelivery = 5min;
constexpr auto kMaxTestStart = 30s;
constexpr std::size_t kMaxToolCallBytes = 16 * kMiB;

template <class Handler, class... Arguments>
void raise_optional(const Handler& handler, Arguments&&... arguments) {
  if (handler) handler(std::forward<Arguments>(arguments)...);
}

}  // namespace

void for_each_piece(std::string_view text, const std::function<void(std::string_view)>& take) {
  constexpr std::size_t kPieceBytes = 256 * kKiB;
  while (!text.empty()) {
    const std::string_view piece =
        text.size() > kPieceBytes ? without_partial_end(text.substr(0, kPieceBytes)) : text;
    take(piece);
    text.remove_prefix(piece.size());
  }
}

Run::Run(EventLoop& loop, EventLoop::Owner caller, Cell& cell, const ProcessOrder& order, Events events,
         bool has_open_input)
    : cell_(cell),
      plan_(*order.plan),
      kind_(order.kind),
      events_(std::move(events)),
      has_open_input_(has_open_input),
      has_terminal_(order.terminal.has_value()),
      outcome_{.started_fresh = plan_.starts_fresh()},
      reports_(plan_, outcome_),
      clock_(cell, plan_.limits.of(Limit::cpus), kind_ == ProcessOrder::Kind::first),
      has_time_limits_(!plan_.job.is_session()),
      max_wall_(from_seconds(plan_.job.grading ? plan_.total_s() : plan_.limits.of(Limit::wall_s))),
      timer_(loop) {
  if (plan_.limits[Limit::cpu_s] && !plan_.job.grading) {
    max_cpu_ = from_seconds(plan_.limits.of(Limit::cpu_s));
  }
  outcome_.output = outcome_.errors = OutputBuffer(plan_.limits.whole(Limit::output_kib) * kKiB);
  if (kind_ != ProcessOrder::Kind::first) before_ = cell.counters();
  // An earlier case can have arranged for this one never to start.
  if (kind_ == ProcessOrder::Kind::test) timer_.after(max_wall_ + kMaxTestStart, [this] { stop(timeout()); });
  process_ = cell.start(order, *this);
  if (kind_ == ProcessOrder::Kind::first) deliver_files(loop, caller);
  if (kind_ != ProcessOrder::Kind::code) load_input();
}

// Input

void Run::deliver_files(EventLoop& loop, EventLoop::Owner caller) {
  const auto refuse_upload = [this](const Refusal& refusal) {
    stop(Ending::refused(Status::cancelled, refusal, "because an upload did not have its sha256"));
  };
  const FileDelivery& files = files_.emplace(loop, caller, plan_, *process_,
                                             FileDelivery::Events{events_.wants_upload, refuse_upload});
  timer_.after(kMaxDelivery, [this, &files] {
    stop(files.awaits_file()
             ? Ending::cancelled(Cause::upload_timeout, "because its files did not arrive in 5 minutes")
             : Ending::fault(Cause::setup_failed, "the job's files were not in place in time"));
  });
}

void Run::load_input() {
  input_.close();
  if (!plan_.has_input_file()) input_.unsent().borrow(plan_.input());
  if (plan_.job.uploads_input || has_open_input_) input_.open();
  send_input();
}

void Run::send_input() {
  if (!input_.send(*process_)) return;
  if (!input_.is_open()) process_->close_input();
  input_.answer_writers();
}

void Run::on_writable(CellProcess::Inlet inlet) {
  if (inlet == CellProcess::Inlet::input) return send_input();
  if (files_) files_->send();
}

Checked<> Run::write(UploadPiece piece) {
  if (!piece.path) return write_input(std::move(piece));
  return files_ ? files_->write(std::move(piece)) : not_waiting_for(piece.path);
}

Checked<> Run::write_input(UploadPiece piece) {
  constexpr std::size_t kMaxProcessWriters = 1024;
  const bool is_first = kind_ == ProcessOrder::Kind::first;
  if (is_first && !(plan_.job.uploads_input && has_started())) return not_waiting_for(piece.path);
  if (!input_.is_open()) {
    piece.done(false);
    return {};
  }
  TRY(input_.check_offset(piece));
  if (is_first) {
    TRY(input_.check_job_has_room(piece, 0));
  } else if (input_.writers() == kMaxProcessWriters || input_.unsent().size() > kMaxPieceBytes) {
    return refuse(Cause::too_many_requests,
                  "the process has 1024 pieces or 8 MiB still to take; wait for their answers");
  }
  input_.accept(piece.bytes.size(), piece.is_last && !has_terminal_, std::move(piece.done));
  // A terminal's input ends as a user would end it: by Ctrl-D, twice if a line has been begun.
  if (piece.is_last && has_terminal_) {
    piece.bytes += piece.bytes.empty() || piece.bytes.ends_with('\n') ? "\x04" : "\x04\x04";
  }
  input_.unsent().add(std::move(piece.bytes));
  send_input();
  return {};
}

// Output

bool Run::on_output(Stream stream, std::string_view bytes) {
  OutputBuffer& buffer = outcome_.buffer_of(stream);
  buffer.add(bytes);
  if (!events_.has_room) {
    stream_output(stream, buffer.settled());
    return true;
  }
  events_.output(stream, bytes);
  return events_.has_room();
}

void Run::stream_output(Stream stream, std::string_view text_so_far) {
  std::size_t& streamed = streamed_bytes_.at(std::to_underlying(stream));
  if (!events_.output || streamed >= text_so_far.size()) return;
  for_each_piece(text_so_far.substr(std::exchange(streamed, text_so_far.size())),
                 [&](std::string_view piece) { events_.output(stream, piece); });
}

std::size_t Run::max_report_bytes(wire::Frame kind) const {
  return kind == wire::Frame::tool_call && events_.tool_call ? kMaxToolCallBytes : reports_.max_bytes(kind);
}

void Run::on_report(wire::Frame kind, std::optional<std::string> payload) {
  if (kind != wire::Frame::tool_call) return reports_.take(kind, std::move(payload));
  if (payload) raise_optional(events_.tool_call, std::move(*payload));
}

// The clock

void Run::on_start(Clock::time_point when, bool is_fresh) {
  when = std::clamp(when, ordered_at_, Clock::now());
  if (when - ordered_at_ > kWatchPeriod) clock_.forget_waits();
  clock_.start(when);
  looked_at_ = next_look_ = when;
  if (!is_stopped()) timer_.cancel();
  if (!is_stopped() && has_time_limits_) {
    look_after(std::min({kWatchPeriod, max_wall_, max_cpu_.value_or(max_wall_)}));
  }
  if (std::exchange(outcome_.has_started, true)) return;
  outcome_.started_fresh = is_fresh;
  outcome_.usage.start = when - ordered_at_;
  raise_optional(events_.started, is_fresh);
  if (plan_.job.uploads_input) events_.wants_upload(std::nullopt);
}

void Run::on_ready() { raise_optional(events_.ready); }

void Run::on_false_start() {
  pause_clock();
  timer_.cancel();
  if (kind_ != ProcessOrder::Kind::code) load_input();
}

void Run::pause_clock() { clock_.pause(Clock::now()); }

void Run::resume_clock() {
  clock_.start(Clock::now());
  quiet_time_ = {};
  // At once, since code that calls tools all the time would otherwise put each look off.
  watch_limits();
}

Usage Run::lap() {
  clock_.update();
  const Usage usage{.wall = clock_.elapsed(), .cpu = clock_.cpu()};
  before_.cpu += std::chrono::duration_cast<std::chrono::microseconds>(usage.cpu);
  clock_.reset();
  return usage;
}

void Run::lift_time_limits() {
  has_time_limits_ = false;
  timer_.cancel();
}

void Run::look_after(Clock::duration pause) {
  looked_at_ = Clock::now();
  next_look_ = looked_at_ + pause;
  timer_.after(pause, [this] {
    // After a stall, its end may be waiting to be read.
    if (is_look_overdue()) return timer_.after(kWatchPeriod, [this] { watch_limits(); });
    watch_limits();
  });
}

bool Run::is_look_overdue() const { return Clock::now() > next_look_ + kMaxLateness; }

// Also while the clock is paused, since other threads go on using CPU time.
void Run::watch_limits() {
  if (is_stopped() || !has_time_limits_) return;
  const bool is_active = clock_.update();
  quiet_time_ = is_active ? Clock::duration{} : quiet_time_ + (Clock::now() - looked_at_);
  Clock::duration pause = std::clamp(quiet_time_ / 2, kWatchPeriod, kWatchPeriodWhenQuiet);

  if (cell_.is_disk_full()) outcome_.limits_hit.insert(Limit::disk_mib);
  if (is_active) cell_.enforce_memory_limit();
  // Cgroup v1 kills only one process for memory, and the rest of a job must follow.
  if (has_cell_to_itself() && cell_.counters().memory_kills > before_.memory_kills) {
    return stop(memory_ending());
  }
  if (max_cpu_) {
    const Clock::duration cpu_left = *max_cpu_ - clock_.cpu();
    if (cpu_left <= 0s) return stop({Status::cpu_limit, Cause::cpu_s});
    pause = std::min(pause, std::max<Clock::duration>(cpu_left, 1ms));
  }
  const Clock::duration wall_left = max_wall_ - clock_.counted();
  if (wall_left <= 0s) return stop(timeout());
  look_after(clock_.is_running() ? std::min(pause, std::max<Clock::duration>(wall_left, 1ms)) : pause);
}

// The ending

void Run::stop(Ending ending) {
  if (!process_ || is_stopped()) return;
  first_cause_ = std::move(ending);
  stopped_at_ = Clock::now();
  timer_.cancel();
  process_->stop();
  raise_optional(events_.stopping);
}

void Run::on_end(ProcessEnd end) {
  timer_.cancel();
  stop_clock(end);
  if (files_) files_->close();
  input_.close();
  process_.reset();
  if (!events_.has_room && events_.output) {
    for (const Stream stream : kStreams) stream_output(stream, outcome_.buffer_of(stream).text());
  }

  const CellCounters counters = cell_.counters();
  const bool saw_memory_kill = counters.memory_kills > before_.memory_kills;
  outcome_.ending = judge(end, saw_memory_kill);
  outcome_.exit_code = end.exit_code;
  outcome_.signal = end.signal;
  outcome_.exec_errno = end.exec_errno;
  if (saw_memory_kill && !has_cell_to_itself()) outcome_.limits_hit.insert(Limit::memory_mib);
  measure(counters);
  if (plan_.job.is_test()) outcome_.usage.peak_memory_bytes = end.peak_memory_bytes.value_or(0);
  std::exchange(events_.ended, nullptr)(std::move(outcome_));
}

// A call's own word on when it ended is taken only for a time in which the supervisor was not looking.
void Run::stop_clock(const ProcessEnd& end) {
  const Clock::time_point now = Clock::now();
  Clock::time_point when = end.when.value_or(now);
  if (plan_.job.role == Job::Role::call) {
    when = has_time_limits_ && !is_stopped() && is_look_overdue() ? std::clamp(when, looked_at_, now) : now;
  }
  // The kernel tells no shorter waits.
  if (clock_.elapsed() > 4ms) clock_.update();
  clock_.pause(when);
}

Ending Run::judge(const ProcessEnd& end, bool saw_memory_kill) const {
  constexpr int kKilledInShell = 128 + SIGKILL;
  if (end.failure && end.failure->cause == Cause::unkillable) return *end.failure;

  // A job is stopped only by SIGKILL. One that ended by itself just ahead of that keeps its own ending.
  const bool ended_by_itself = end.exit_code || end.signal.value_or(SIGKILL) != SIGKILL ||
                               end.when.value_or(stopped_at_) < stopped_at_;
  if (first_cause_ && !(has_cell_to_itself() && ended_by_itself)) return *first_cause_;

  // In a session, the process that was killed for memory may be another run's.
  const bool was_killed = end.failure || end.signal == SIGKILL || end.exit_code == kKilledInShell;
  if (saw_memory_kill && (has_cell_to_itself() || was_killed)) return memory_ending();

  if (end.failure) return *end.failure;
  if (const auto overrun = unseen_overrun()) return *overrun;
  if (end.signal) return {Status::signaled, Cause::signal};
  if (!end.exit_code) return Ending::fault(Cause::cell_lost, "its cell ended");
  if (*end.exit_code == 0) return {Status::ok};
  return {Status::error, end.exec_errno ? Cause::exec_failed : Cause::exit_code, end.program_head};
}

// A run that ended by itself may have passed a limit while the supervisor was stalled.
std::optional<Ending> Run::unseen_overrun() const {
  if (!has_time_limits_) return std::nullopt;
  const Clock::duration cpu_slack = kMaxLateness * plan_.limits.whole(Limit::cpus);
  if (max_cpu_ && clock_.cpu() > *max_cpu_ + cpu_slack) return Ending{Status::cpu_limit, Cause::cpu_s};
  if (clock_.counted() > max_wall_ + kMaxLateness) return timeout();
  return std::nullopt;
}

Ending Run::timeout() const { return {Status::timeout, plan_.job.grading ? Cause::total_s : Cause::wall_s}; }

// The kernel counts a kill the same whether the limit or the host's memory ran out.
Ending Run::memory_ending() const {
  if (has_reached(cell_.peak_memory_bytes(), plan_.limits.whole(Limit::memory_mib))) {
    return {Status::memory_limit, Cause::memory_mib};
  }
  return Ending::fault(Cause::host_out_of_memory, "the host ran out of memory");
}

void Run::measure(const CellCounters& now) {
  Usage& usage = outcome_.usage;
  usage.wall = clock_.elapsed();
  usage.stalled = clock_.stalled();
  usage.cpu = std::max(now.cpu - before_.cpu, {});
  usage.peak_memory_bytes = cell_.peak_memory_bytes();
  for (const auto& [denial, count] : now.denials) {
    const std::uint64_t earlier = before_.denials.contains(denial) ? before_.denials.at(denial) : 0;
    if (count > earlier) outcome_.denials[denial] = count - earlier;
  }

  std::set<Limit>& hit = outcome_.limits_hit;
  outcome_.note_limit_of_ending();
  if (cell_.is_disk_full()) hit.insert(Limit::disk_mib);
  if (outcome_.output.is_cut() || outcome_.errors.is_cut()) hit.insert(Limit::output_kib);
  if (now.refused_processes > before_.refused_processes) hit.insert(Limit::processes);
  // One busy thread with one CPU is throttled for a moment now and then, which is not worth a word.
  const Clock::duration noticeable = std::max<Clock::duration>(usage.wall / 20, 10ms);
  if (clock_.throttled() > noticeable) hit.insert(Limit::cpus);
}

}  // namespace sandboxd
