#include "supervisor/processes/session_helpers.h"

#include <csignal>

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

using OrderKind = wire::KeeperOrder::Kind;

constexpr auto kMaxInterpreterStart = std::chrono::minutes(2);

}  // namespace

SessionHelpers::SessionHelpers(EventLoop& loop, Enclosure& cell, BackgroundOutput& background, Order order,
                               Events events)
    : loop_(loop),
      cell_(cell),
      background_(background),
      order_(std::move(order)),
      events_(std::move(events)),
      deadline_(loop),
      interrupt_deadline_(loop) {
  cell.events.ready = [this] { set_up_new_first_process(); };
  cell.events.not_restarted = [this](const std::string& why) { on_first_exit(failed_end(why)); };
  cell.events.interrupted = [this] { on_interrupt_done(); };
}

void SessionHelpers::adopt_started(std::unique_ptr<FrameStream> stream) {
  adopt_interpreter(std::move(stream));
  on_interpreter_frame(wire::Frame::started, {});
}

void SessionHelpers::set_up_new_first_process() {
  if (state_ != State::restarting) return;
  Enclosure::Streams streams = cell_.take_streams();
  background_.adopt(streams.output.release());
  background_.adopt(streams.errors.release());
  adopt_interpreter(std::make_unique<FrameStream>(std::move(streams.runner)));
  interpreter()->send(order_.restart_frames);
}

void SessionHelpers::adopt_interpreter(std::unique_ptr<FrameStream> stream,
                                       std::unique_ptr<CommandHandle> command) {
  stream->listen(
      {[](wire::Frame) { return kKiB; }, std::bind_front(&SessionHelpers::on_interpreter_frame, this)});
  interpreter_ = std::make_unique<Interpreter>(Interpreter{std::move(stream), std::move(command)});
  deadline_.after(kMaxInterpreterStart, [this] { clear(); });
}

void SessionHelpers::on_interpreter_frame(wire::Frame kind, const std::optional<std::string>& payload) {
  if (kind == wire::Frame::started && state_ == State::restarting) {
    state_ = State::up;
    const Result<> handed_over = hand_over_keeper();
    log::if_failed(handed_over);
    if (!handed_over) return deadline_.after({}, [this] { clear(); });
    // From the event loop, since its stream goes. Orders can wait in the keeper's socket meanwhile.
    if (order_.spec.is_writable) {
      deadline_.after({}, [this] {
        interpreter_.reset();
        is_keeper_ready_ = true;
        events_.changed();
      });
    }
  }
  if (kind == wire::Frame::lacks_python && interpreter_) {
    interpreter_->failure = python_missing(payload.value_or(""));
  }
  const std::uint64_t pid = leading_number(payload.value_or("")).value_or(0);
  if (kind != wire::Frame::waiting || state_ != State::up || pid < 2 || pid > INT32_MAX || !interpreter_) {
    return;
  }
  interpreter_->pid = static_cast<std::int32_t>(pid);
  interpreter_->stream->listen({});
  is_keeper_ready_ = true;
  deadline_.cancel();
  events_.changed();
}

Result<> SessionHelpers::hand_over_keeper() {
  std::vector<Fd> fds;
  if (order_.spec.may_fork) {
    SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
    keeper_.emplace(
        loop_, std::move(sockets.ours), [this](const Packet&) { on_interrupt_done(); }, [this] { clear(); });
    fds.push_back(std::move(sockets.theirs));
  }
  return interpreter()->send_with_fds(wire::Frame::keeper, std::move(fds));
}

bool SessionHelpers::is_doomed() const {
  return is_clearing() || state_ == State::halted || (interpreter_ && interpreter_->is_killed);
}

// An interrupt that is still on its way would strike the next call.
bool SessionHelpers::has_idle_interpreter() const {
  return interpreter_ && interpreter_->pid != 0 && !is_doomed() && interrupts_under_way_ == 0;
}

std::uint64_t SessionHelpers::process_count() const {
  return (keeper_ ? 1 : 0) + (interpreter_ ? 1 : 0) + (interpreter_ && interpreter_->command ? 1 : 0);
}

void SessionHelpers::note_lost_interpreter() {
  has_variables_ = false;
  ++lost_interpreters_;
}

void SessionHelpers::revive() {
  if (state_ == State::down) {
    if (is_cell_lost()) return;
    state_ = State::restarting;
    cell_.restart_first_process();
    deadline_.after(kMaxInterpreterStart, [this] {
      events_.broken(Ending::fault(Cause::setup_failed, "no new interpreter became ready in time"));
    });
  } else if (state_ == State::up && !interpreter_) {
    if (const auto started = start_interpreter(); !started) {
      end_interpreter({failed_end(started.error().message)});
    }
  }
}

Result<> SessionHelpers::start_interpreter() {
  Pipe input = TRY(make_shared_pipe());
  Pipe output = TRY(make_shared_pipe());
  Fd errors = TRY(duplicate(output.write.get()));
  SocketPair runner = TRY(make_socket_pair(SOCK_STREAM));
  auto command = TRY(start_command(
      {OrderKind::interpreter}, order_.spec.interpreter_parts,
      fd_list(std::move(input.read), std::move(output.write), std::move(errors), std::move(runner.theirs)),
      {.ended = [this](const CommandEnd& end) { on_later_interpreter_end(end); }}));
  background_.adopt(std::move(output.read));
  adopt_interpreter(std::make_unique<FrameStream>(Watch(loop_, std::move(runner.ours))), std::move(command));
  return {};
}

Result<std::unique_ptr<CommandHandle>> SessionHelpers::start_command(const wire::KeeperOrder& order,
                                                                     std::string_view parts,
                                                                     std::vector<Fd> streams,
                                                                     CommandHandle::Events events) {
  if (!keeper_) return fail("the session has no keeper");
  SocketPair control = TRY(make_socket_pair(SOCK_SEQPACKET));
  streams.insert(streams.begin(), TRY(memory_file("command", parts)));
  streams.insert(streams.begin(), std::move(control.theirs));
  keeper_->send(Packet::of(order, {}, std::move(streams)));
  return std::make_unique<CommandHandle>(loop_, std::move(control.ours), std::move(events));
}

void SessionHelpers::interrupt(std::int32_t newest_spared_pid) {
  if (!interpreter_ || is_doomed()) return;
  ++interrupts_under_way_;
  if (!keeper_) return cell_.interrupt_first_process();
  keeper_->send(Packet::of(wire::KeeperOrder{OrderKind::interrupt, interpreter_->pid, newest_spared_pid}));
  cell_.after_unfrozen(interrupt_deadline_, kHelperPatience, [this] { clear(); });
}

void SessionHelpers::on_interrupt_done() {
  if (interrupts_under_way_ == 0) return;
  if (--interrupts_under_way_ > 0) return;
  interrupt_deadline_.cancel();
  events_.changed();
}

bool SessionHelpers::ask_interpreter_to_leave() {
  const bool is_in_call = interpreter_ && interpreter_->stream->has_reader();
  if (!has_variables_ || !has_idle_interpreter() || is_in_call) return false;
  interpreter()->send(wire::frame(wire::Frame::leave));
  return true;
}

void SessionHelpers::kill_interpreter() {
  if (!interpreter_ || is_doomed()) return;
  if (!keeper_ || interpreter_->pid == 0) return clear();
  interpreter_->is_killed = true;
  keeper_->send(Packet::of(wire::KeeperOrder{OrderKind::kill_group, interpreter_->pid}));
  cell_.after_unfrozen(deadline_, kHelperPatience, [this] { clear(); });
}

void SessionHelpers::on_first_exit(const ProcessEnd& end) {
  if (state_ == State::restarting || (interpreter_ && !interpreter_->command)) end_interpreter({end});
}

bool SessionHelpers::is_cell_lost() {
  const bool is_lost = cell_.has_lost_init();
  if (is_lost) events_.broken(init_was_killed());
  return is_lost;
}

void SessionHelpers::on_later_interpreter_end(const CommandEnd& end) {
  CommandEnd told = end;
  if (order_.spec.is_writable) told.how = end.explained(order_.spec.user, order_.spec.folder);
  if (interpreter_ && interpreter_->pid == 0) interpreter_->stream->catch_up();
  if (interpreter_ && interpreter_->failure) told.how.failure = interpreter_->failure;
  end_interpreter(told);
}

void SessionHelpers::end_interpreter(const CommandEnd& end) {
  if (state_ == State::halted || is_cell_lost()) return;
  // The keeper has died, or what is left running has used up the session's processes.
  if (end.is_order_lost || end.how.exec_errno) {
    interpreter_.reset();
    return clear();
  }
  const std::int32_t pid = interpreter_ ? interpreter_->pid : 0;
  // Workers that it leaves would wait for it for ever.
  if (keeper_ && pid != 0) keeper_->send(Packet::of(wire::KeeperOrder{OrderKind::kill_group, pid}));
  is_keeper_ready_ = true;
  if (state_ == State::up) deadline_.cancel();
  if (interpreter_) interpreter_->is_killed = true;
  events_.interpreter_ended(end.how, pid != 0);
  if (has_variables_) note_lost_interpreter();
  interpreter_.reset();
  if (!keeper_) clear();
  events_.changed();
}

void SessionHelpers::clear() {
  if (state_ != State::up && state_ != State::restarting) return;
  state_ = State::clearing;
  keeper_.reset();
  interrupts_under_way_ = 0;
  interrupt_deadline_.cancel();
  cell_.empty(deadline_, [this](bool is_empty) {
    if (!is_empty) {
      return events_.broken(
          Ending::fault(Cause::unkillable, "the session's processes did not end when they were killed"));
    }
    if (interpreter_) end_interpreter({{.signal = SIGKILL}});
    if (state_ == State::halted) return;
    state_ = State::down;
    is_keeper_ready_ = false;
    events_.changed();
  });
}

void SessionHelpers::halt() {
  state_ = State::halted;
  deadline_.cancel();
  interrupt_deadline_.cancel();
}

}  // namespace sandboxd
