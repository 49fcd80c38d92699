#include "supervisor/processes/case_parent.h"

#include <csignal>

#include "base/sys/files.h"
#include "supervisor/processes/command_handle.h"

namespace sandboxd {

CaseParent::CaseParent(EventLoop& loop, Enclosure& cell, BackgroundOutput& background, Order order,
                       Events events, std::unique_ptr<FrameStream> stream)
    : cell_(cell),
      background_(background),
      order_(std::move(order)),
      events_(std::move(events)),
      timer_(loop) {
  cell.refuse_held_exits();
  cell.events.ready = [this] { set_up_new_first_process(); };
  cell.events.not_restarted = [this](const std::string& why) {
    if (state_ == State::starting) end_case({.failure = failure_to_start(why)});
  };
  adopt(std::move(stream));
}

void CaseParent::revive() {
  if (state_ != State::down) return;
  if (cell_.has_lost_init()) return events_.broken(init_was_killed());
  state_ = State::starting;
  is_replacement_ = true;
  cell_.restart_first_process();
}

void CaseParent::set_up_new_first_process() {
  if (state_ != State::starting) return;
  Enclosure::Streams streams = cell_.take_streams();
  background_.adopt(streams.output.release());
  background_.adopt(streams.errors.release());
  adopt(std::make_unique<FrameStream>(std::move(streams.runner)));
  stream_->send(order_.restart_frames);
}

void CaseParent::adopt(std::unique_ptr<FrameStream> stream) {
  stream_ = std::move(stream);
  stream_->listen({[](wire::Frame) { return kKiB; }, std::bind_front(&CaseParent::on_frame, this)});
}

void CaseParent::start_case(std::vector<Fd> fds) {
  state_ = State::busy;
  const auto kind = order_.may_fork ? wire::Frame::fork_case : wire::Frame::become_case;
  const auto sent = stream_->send_with_fds(kind, std::move(fds));
  // If the parent has died, its exit is about to be told.
  if (!sent && sent.error().code != EPIPE) end_case({.failure = failure_to_start(sent.error().message)});
}

void CaseParent::on_frame(wire::Frame kind, const std::optional<std::string>& payload) {
  if (kind == wire::Frame::waiting && state_ == State::starting) {
    state_ = State::idle;
    return events_.changed();
  }
  if (kind != wire::Frame::case_ended || state_ != State::busy) return;
  const auto exit = Packet{payload.value_or("")}.take_header<wire::CaseExit>();
  if (!exit) return kill_case();
  ProcessEnd end = end_from_wait_status(static_cast<int>(exit->wait_status), exit->monotonic_ns);
  end.peak_memory_bytes = static_cast<std::uint64_t>(exit->peak_memory_kib) * kKiB;
  state_ = State::idle;
  events_.case_ended(end);
}

// Earlier cases can fill the cell's memory with files. That must not pass for a fault of ours.
Ending CaseParent::failure_to_start(const std::string& why) const {
  if (cell_.has_lost_init()) return init_was_killed();
  if (has_reached(cell_.peak_memory_bytes(), order_.memory_mib)) {
    return {Status::memory_limit, Cause::memory_mib};
  }
  return Ending::fault(Cause::cell_lost, "a case could not be started: " + why);
}

// The first parent may die of compiling the code. Its replacement leaves that to each case.
void CaseParent::on_first_exit(const ProcessEnd& end) {
  if (state_ == State::busy) return end_case(end);
  if (state_ == State::starting && is_replacement_) {
    return end_case({.failure = failure_to_start("its interpreter ended")});
  }
  if (state_ == State::starting || state_ == State::idle) clear();
}

void CaseParent::kill_case() {
  if (state_ == State::busy) end_case({.signal = SIGKILL, .when = Clock::now()});
}

void CaseParent::abandon_case() {
  kill_case();
  end_of_case_.reset();
}

void CaseParent::end_case(const ProcessEnd& end) {
  end_of_case_ = std::make_unique<ProcessEnd>(end);
  clear();
}

void CaseParent::clear() {
  state_ = State::clearing;
  cell_.empty(timer_, [this](bool is_empty) {
    if (!is_empty) {
      return events_.broken(
          Ending::fault(Cause::unkillable, "the job's processes did not end when they were killed"));
    }
    state_ = State::down;
    if (end_of_case_) events_.case_ended(*std::exchange(end_of_case_, nullptr));
    events_.changed();
  });
}

void CaseParent::halt() {
  state_ = State::halted;
  timer_.cancel();
}

}  // namespace sandboxd
