#include "supervisor/host/cell_handle.h"

#include <sys/random.h>
#include <sys/wait.h>

#include "base/codec/text.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "supervisor/guest/messages.h"
#include "wire/frames.h"

namespace sandboxd {
namespace {

using RequestKind = wire::Request::Kind;

// After each burst of refused calls the job waits a moment, so that it cannot keep the supervisor busy.
constexpr std::uint64_t kRefusalBurst = 32;
constexpr auto kRefusalPause = std::chrono::milliseconds(5);

// By a copy, since the handler may replace the events, or destroy the cell.
template <class Handler, class... Arguments>
void emit(Handler handler, const Arguments&... arguments) {  // NOLINT(performance-unnecessary-value-param)
  if (handler) handler(arguments...);
}

Ending broken_policy(const std::string& why) {
  return Ending::refused(Status::sandbox_error, {Cause::policy_broken, why, "/policy"}, why);
}

// Gives the socket on which init will answer.
Result<Fd> show_limits(int init, const wire::CgroupLimits& limits) {
  const wire::ShownLimits shown{limits.memory_mib, limits.processes, limits.millicpus};
  return wire::ask_init(init, wire::Frame::show_limits, TRY(make_socket_pair(SOCK_SEQPACKET)),
                        Packet::of(shown));
}

}  // namespace

CellHandle::CellHandle(EventLoop& loop, LauncherLink& link, std::shared_ptr<Template> from,
                       std::shared_ptr<StepStats> steps, CellShape shape, wire::CgroupLimits limits)
    : loop_(loop),
      link_(link),
      template_(std::move(from)),
      steps_(std::move(steps)),
      shape_(std::move(shape)),
      limits_(limits),
      id_(link.enroll(std::bind_front(&CellHandle::on_notice, this))),
      pause_(loop),
      refusal_pause_(loop) {
  template_->attach(id_, *this);
  if (template_->state() == Template::State::ready) {
    follow_template();
  } else {
    pause_.after({}, [this] { follow_template(); });  // once someone listens
  }
}

CellHandle::~CellHandle() {
  template_->detach(job_id_);
  if (!is_ordered_) {
    link_.forget(id_);
    return;
  }
  // A held exit would return to the job if its listener were closed before the job is killed.
  auto listener = is_exit_held_ ? std::make_shared<Watch>(std::move(refusals_)) : nullptr;
  link_.replace_listener(id_, [memory = std::make_shared<Reservation>(std::move(memory_)), listener,
                               steps = steps_, since = Clock::now()](wire::Notice::Kind kind, const Packet&) {
    if (kind == wire::Notice::Kind::cell_gone) steps->add("destroy", Clock::now() - since);
  });
  let_go_of_disk();
  link_.send({.kind = RequestKind::destroy_cell, .cell = id_});
}

// Whoever holds a writable root last waits for it to be unmounted, which must be its mounter. A socket may
// hold files that the job has sent.
void CellHandle::let_go_of_disk() {
  streams_.runner.close();
  disk_.reset();
  disk_file_.reset();
}

void CellHandle::save(const SaveOrder& order, SaveOrder::Done done) {
  state_ = State::lost;
  let_go_of_disk();
  disk_link_.save(order, std::move(done));
}

void CellHandle::follow_template() {
  if (template_->state() == Template::State::failed_to_start) {
    return lose(broken_policy(template_->failure()));
  }
  if (template_->state() == Template::State::ended) {
    return lose(Ending::fault(Cause::cell_lost, template_->failure()));
  }
  if (template_->state() != Template::State::ready || state_ != State::unordered) return;

  state_ = State::making;
  is_ordered_ = true;
  std::string parts = shape_.root + shape_.volumes + '\0';
  for (const std::string& name : shape_.datasets) parts += name + '\0';
  link_.send({.kind = RequestKind::make_cell,
              .realm = template_->id(),
              .cell = id_,
              .limits = limits_,
              .disk_mib = shape_.disk_mib,
              .gpus = shape_.gpus},
             parts);
}

void CellHandle::on_notice(wire::Notice::Kind kind, Packet packet) {
  using Kind = wire::Notice::Kind;
  if ((kind == Kind::cell_ready || kind == Kind::restarted) && state_ == State::making) {
    return adopt(std::move(packet));
  }
  if (kind == Kind::disk_report) return disk_link_.on_report(std::move(packet));
  if (kind == Kind::cell_gone) disk_link_.on_cell_gone();
  const std::string why = printable(packet.bytes);
  if (kind == Kind::not_restarted && state_ == State::making) {
    state_ = State::ready;
    return emit(events.not_restarted, why);
  }
  if (kind == Kind::interrupted) return emit(events.interrupted);
  if (kind == Kind::limits_set && state_ == State::changing) return finish_change();
  if (kind == Kind::no_dataset) {
    return lose(Ending::refused(Status::sandbox_error, {Cause::no_such_dataset, why, "/datasets"}, why));
  }
  lose(Ending::fault(state_ == State::ready ? Cause::cell_lost : Cause::setup_failed, why));
}

void CellHandle::adopt(Packet cell_ready) {
  using Index = wire::CellFd;
  std::vector<Fd>& fds = cell_ready.fds;
  const auto facts = cell_ready.take_header<wire::ReadyCell>();
  const std::size_t fds_of_new = is_writable() ? Index::kCount : Index::disk_file;
  const std::size_t expected_fds = is_restarted() ? std::size_t{Index::init} : fds_of_new;
  if (!facts || fds.size() != expected_fds) {
    return lose(Ending::fault(Cause::setup_failed, "the supervisor has too many open files"));
  }
  job_pid_ = facts->job_pid;
  warming_since_ = Clock::now();
  if (!is_restarted()) {
    init_ = std::move(fds[Index::init]);
    disk_ = std::move(fds[Index::disk]);
    killer_ = std::move(fds[Index::killer]);
    if (is_writable()) disk_file_ = std::move(fds[Index::disk_file]);
    meter_.open();
    steps_->add(facts->stopwatch);
  }
  const auto watch = [&](std::size_t index) { return Watch(loop_, std::move(fds[index])); };
  streams_ = {watch(Index::input), watch(Index::output), watch(Index::errors), watch(Index::runner)};
  refusal_pause_.cancel();  // of the process that this one replaces
  init_answer_.close();
  if (is_guest()) {
    fds.clear();  // gVisor makes a seccomp listener of its own, and a process can have only one
  } else {
    refusals_ = watch(Index::refusals);
    refusals_.when_readable([this] { serve_refusals(); });
  }
  state_ = State::warming;
  if (const auto exit = std::exchange(early_exit_, {})) return on_exit(*exit);
  answers().when_readable([this] { await_runner(); });
  if (is_guest()) std::ignore = wake_guest();  // this fails only if it has ended, which on_exit() will tell
}

Result<> CellHandle::wake_guest() {
  using Kind = wire::DriverOrder::Kind;
  pause_.after(std::chrono::minutes(5), [this] {
    if (state_ == State::warming) {
      lose(Ending::fault(Cause::setup_failed, "its guest did not start in 5 minutes"));
    }
  });
  const wire::DriverOrder start{shape_.has_memory ? Kind::start_from_memory : Kind::start,
                                shape_.vm_memory_mib, shape_.cpu_count};
  TRY(write_all(streams_.runner.fd(), Packet::of(start).bytes));
  wire::Wake wake{shape_.disk_mib, shape_.cpu_count};
  TRY(check(::getrandom(wake.seed.data(), wake.seed.size(), 0), "getrandom"));
  return write_all(streams_.input.fd(), frame_of(Message::wake, 0, Packet::of(wake).bytes));
}

void CellHandle::await_runner() {
  std::string header;
  const bool is_open = read_available(answers().fd(), header, sizeof(wire::FrameHeader));
  if (state_ != State::warming) return;
  if (header.empty() && is_open) return answers().when_readable([this] { await_runner(); });
  // Otherwise the process is ending, and on_exit() says why.
  if (header != wire::frame(wire::Frame::waiting)) return;
  if (is_restarted()) return become_ready();
  note_use_before_job();
  if (is_guest()) note_guest_ready();
  const char* first_step = is_guest() ? "guest" : "interpreter";
  steps_->add(has_rehearsed_ ? "rehearsal" : first_step, Clock::now() - warming_since_);
  become_ready();
}

// gVisor uses some CPU time even while its guest sleeps, so a spare that no job comes for is frozen.
void CellHandle::note_guest_ready() {
  memory_before_job_ = meter_.held_memory_bytes();
  peak_before_job_ = meter_.peak_memory_bytes();
  pause_.cancel();
  if (is_claimed_ || shape_.isolation != Isolation::gvisor) return;
  pause_.after(std::chrono::seconds(5), [this] { is_frozen_ = meter_.set_frozen(true).has_value(); });
}

void CellHandle::thaw() {
  if (is_guest() && is_ready()) pause_.cancel();
  if (std::exchange(is_frozen_, false)) log::if_failed(meter_.set_frozen(false));
}

void CellHandle::claim() {
  is_claimed_ = true;
  template_->watch();
  if (!is_guest() || !is_ready()) return;
  thaw();
  note_use_before_job();
}

void CellHandle::note_use_before_job() {
  cpu_before_job_ = meter_.cpu_time();
  wait_before_job_ = meter_.cpu_wait_time().value_or(wait_before_job_);
}

void CellHandle::become_ready() {
  state_ = State::ready;
  emit(events.ready);
}

void CellHandle::rehearse() {
  thaw();
  has_rehearsed_ = true;
  state_ = State::warming;
  warming_since_ = Clock::now();
  // This fails only if the process has ended, which on_exit() will tell.
  std::ignore = write_all((is_guest() ? streams_.input : streams_.runner).fd(),
                          wire::frame(wire::Frame::rehearse, "0"));
  answers().when_readable([this] { await_runner(); });
}

void CellHandle::set_limits(const wire::CgroupLimits& limits) {
  state_ = State::changing;
  limits_ = limits;
  link_.send({.kind = RequestKind::set_limits, .cell = id_, .limits = limits});
  changes_left_ = 1;
  if (is_guest()) return;  // its agent shows them
  Result<Fd> answer = show_limits(init_.get(), limits);
  if (!answer) return lose(Ending::fault(Cause::setup_failed, answer.error().message));
  ++changes_left_;
  limits_shown_ = Watch(loop_, std::move(*answer));
  limits_shown_.when_readable([this] {
    const int error = wire::answer_from_init(limits_shown_.fd()).error;
    limits_shown_.close();
    error == 0 ? finish_change() : lose(Ending::fault(Cause::setup_failed, "the cell's init has ended"));
  });
}

void CellHandle::finish_change() {
  if (--changes_left_ == 0 && state_ == State::changing) become_ready();
}

void CellHandle::attach_layer(const Layer& layer) {
  state_ = State::changing;
  changes_left_ = 1;
  has_layer_ = true;
  link_.send({.kind = RequestKind::attach_layer, .cell = id_}, layer.key);
}

void CellHandle::restart_first_process() {
  template_->detach(job_id_);
  job_id_ = link_.new_id();  // so that a late word of the old process is not taken for the new one's
  template_->attach(job_id_, *this);
  state_ = State::making;
  early_exit_.reset();
  link_.send({.kind = RequestKind::restart_job, .cell = id_, .job = job_id_});
}

Result<> CellHandle::kill() { return during("kill a job's cgroup", write_all(killer_.get(), "1")); }

bool CellHandle::has_lost_init() const { return has_hung_up(init_.get()) || template_->is_dying(); }

void CellHandle::serve_refusals() {
  const std::optional<WaitingCall> call = receive_call(refusals_.fd());
  if (call && ends_job(*call)) {
    is_exit_held_ = true;
    return on_exit({id_, W_EXITCODE(call->exit_code.value_or(0), 0), wire::monotonic_ns()});
  }
  if (!call && has_hung_up(refusals_.fd())) return;  // no process is left
  std::optional<Fd> answer = call ? pass_to_init(init_.get(), *call) : std::nullopt;
  if (!call || !answer) return answer_call(call);

  // The next call waits meanwhile, so that a job cannot fill init's socket.
  init_answer_ = Watch(loop_, std::move(*answer));
  init_answer_.when_readable([this, passed = *call]() mutable {
    const wire::InitAnswer made = wire::answer_from_init(init_answer_.fd());
    passed.error = made.error;
    passed.value = made.value;
    init_answer_.close();
    answer_call(passed);
  });
}

void CellHandle::answer_call(const std::optional<WaitingCall>& call) {
  const auto answer = [this, call] {
    if (call) refuse_call(refusals_.fd(), *call);
    refusals_.when_readable([this] { serve_refusals(); });
  };
  // With no call waiting, the job may be dead, and the listener then stays readable. The pause comes ahead of
  // an answer, since a signal can break off only a call that has not been received.
  if (!call || ++refusal_count_ % kRefusalBurst == 0) {
    refusal_pause_.after(kRefusalPause, answer);
  } else {
    answer();
  }
  if (call && !call->name.empty()) emit(events.refused, call->name);
}

// The job's first process is exiting and is all that is left. It waits in the kernel until it is killed.
bool CellHandle::ends_job(const WaitingCall& call) const {
  return call.exit_code && may_hold_exit_ && state_ == State::ready && call.thread == job_pid_ &&
         meter_.processes() == 1;
}

void CellHandle::on_exit(const wire::JobExit& exit) {
  if (state_ == State::warming && is_restarted()) state_ = State::ready;
  if (state_ == State::ready && events.exited) return emit(events.exited, exit);
  // This came ahead of the launcher's notice, which is the better account if the cell failed.
  if (state_ == State::making) {
    early_exit_ = exit;
    return;
  }
  lose(why_not_ready());
}

Ending CellHandle::why_not_ready() {
  const auto last_line = [this](const Watch& stream) {
    std::string text;
    if (stream && state_ == State::warming) read_available(stream.fd(), text, 64 * kKiB);
    const std::vector<std::string> lines = split(text, '\n');
    return lines.empty() ? "" : printable(lines.back().substr(0, kKiB));
  };
  const std::string of_runtime = is_guest() ? last_line(streams_.errors) : "";
  if (shape_.has_memory) {
    const std::string why = "the memory of snapshot " + shape_.root.substr(shape_.root.rfind(' ') + 1) +
                            " cannot be restored: " + of_runtime + "; " + kWithoutMemory;
    return Ending::refused(Status::sandbox_error, {Cause::memory_unreadable, why, "/from"}, why);
  }
  // That of an agent is what follows the header of its `setup_failed`.
  if (const std::string line = last_line(is_guest() ? streams_.output : streams_.errors); !line.empty()) {
    return has_rehearsed_ ? Ending::fault(Cause::setup_failed, line)
                          : broken_policy("the policy's interpreter cannot start: " + line);
  }
  if (meter_.memory_kills() > 0) {
    return Ending::fault(Cause::setup_failed, "the policy's memory_mib is too low for its interpreter");
  }
  if (!is_guest()) return Ending::fault(Cause::setup_failed, "the interpreter ended before it had a job");
  return Ending::fault(Cause::setup_failed, "its guest's runtime ended before it had a job" +
                                                (of_runtime.empty() ? "" : ": " + of_runtime));
}

void CellHandle::lose(const Ending& ending) {
  if (std::exchange(state_, State::lost) != State::lost) emit(events.lost, ending);
}

}  // namespace sandboxd
