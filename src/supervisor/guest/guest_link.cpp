#include "supervisor/guest/guest_link.h"

#include <algorithm>
#include <csignal>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "supervisor/processes/enclosure.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

// More than all windows and a transfer together. Only a guest that does not read comes near.
constexpr std::size_t kMaxUnsentBytes = 128 * kMiB;

}  // namespace

GuestLink::GuestLink(EventLoop& loop, Watch incoming, Watch outgoing, CellSpec spec, int slowness,
                     Events events)
    : loop_(loop),
      spec_(std::move(spec)),
      slowness_(slowness),
      events_(std::move(events)),
      stream_(
          loop, std::move(incoming), std::move(outgoing),
          {std::bind_front(&GuestLink::max_bytes, this),
           [this](Message message, ChannelId channel, std::optional<std::string> payload) {
             if (take(message, channel, std::move(payload)) && stream_.unsent_bytes() <= kMaxUnsentBytes) {
               return;
             }
             break_off(Ending::fault(Cause::cell_lost, "its guest broke the rules of their stream"));
           },
           [this] { break_off(events_.why_closed()); }}),
      background_(spec_.background_bytes + kKiB),
      deadline_(loop),
      transfer_deadline_(loop),
      hold_deadline_(loop),
      loss_timer_(loop) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  stream_.send(Message::prepare, 0, pack(std::tuple_cat(std::tuple{now.count()}, spec_.fields())));
}

// To the guest

ChannelId GuestLink::new_channel() {
  do {
    last_channel_ = last_channel_ + 1 == kFirstAgentsChannel ? kFirstChannel + 1 : last_channel_ + 1;
  } while (processes_.contains(last_channel_));
  return last_channel_;
}

std::unique_ptr<CellProcess> GuestLink::start(ProcessSpec spec, CellProcess::Listener& listener) {
  const ChannelId channel = new_channel();
  auto process = std::make_unique<GuestProcess>(*this, channel, std::move(spec), listener);
  processes_[channel] = process.get();
  return process;
}

void GuestLink::transfer(const FileCall& call, Done done) {
  if (state_ != State::live) return;
  transferred_ = std::move(done);
  expect_within(transfer_deadline_, 1min);
  const std::string order = Packet::of(call.order).bytes;
  stream_.send(Message::transfer, 0, pack(std::tie(order, call.path, call.user, call.content)));
}

Tunnel& GuestLink::open_tunnel(ChannelId channel) {
  const auto forget = [this, channel] { tunnels_.erase(ChannelId{channel}); };
  return tunnels_.try_emplace(channel, loop_, stream_, channel, forget).first->second;
}

void GuestLink::connect_to_init(Fd socket, Clock::duration limit) {
  const ChannelId channel = new_channel();
  stream_.send(Message::collect, channel);
  open_tunnel(channel).attach(std::move(socket));
  expect_within(deadline_, limit);
}

void GuestLink::attach_gate(ChannelId channel, Fd socket) {
  if (const auto found = tunnels_.find(channel); found != tunnels_.end()) {
    found->second.attach(std::move(socket));
  }
}

void GuestLink::measure(bool frees_memory) {
  if (!is_live() || (is_measuring() && !frees_memory)) return;
  ++measurements_under_way_;
  stream_.send(frees_memory ? Message::free_memory : Message::measure);
}

void GuestLink::hold(Done done) {
  const auto is_code = [](const auto& entry) { return entry.second->kind() == ProcessOrder::Kind::code; };
  held_ = std::move(done);
  const bool is_busy = std::ranges::any_of(processes_, is_code);
  if (is_busy || !is_live()) {
    return hold_deadline_.after({}, [this, is_busy] {
      std::exchange(held_, nullptr)(fail(is_busy ? "a session.run is under way" : "its cell has ended"));
    });
  }
  stream_.send(Message::hold);
  stream_.hold();
  hold_deadline_.after(30s * slowness_,
                       [this] { break_off(Ending::fault(Cause::cell_lost, "its guest did not answer")); });
}

void GuestLink::go_on() {
  ++holds_;
  stream_.release();
  stream_.send(Message::go_on);
}

void GuestLink::expect_within(Timer& timer, Clock::duration limit) {
  events_.after_unfrozen(timer, limit * slowness_, [this, &timer, limit, holds = holds_] {
    if (stream_.is_held() || holds != holds_) return expect_within(timer, limit);
    break_off(Ending::fault(Cause::cell_lost, "its guest did not answer"));
  });
}

// From the guest

std::size_t GuestLink::max_bytes(Message message, ChannelId channel) const {
  if (message == Message::transferred && (transferred_ || state_ != State::live)) {
    return kMaxPieceBytes + (2 * kKiB);
  }
  const auto process = processes_.find(channel);
  return process != processes_.end() ? process->second->max_bytes(message) : kMaxChunkBytes;
}

bool GuestLink::take(Message message, ChannelId channel, std::optional<std::string> payload) {
  if (channel == 0) return payload && take_for_cell(message, *payload);
  if (message == Message::accepted) return accept(channel);
  if (const auto tunnel = tunnels_.find(channel); tunnel != tunnels_.end()) {
    return payload && tunnel->second.take(message, std::move(*payload));
  }
  const auto process = processes_.find(channel);
  if (process == processes_.end() || state_ > State::killed) return true;  // it has crossed our `drop`
  if (message == Message::ended) return payload && take_end(*process->second, *payload);
  return process->second->take(message, std::move(payload));
}

bool GuestLink::take_for_cell(Message message, const std::string& payload) {
  switch (message) {
    case Message::status: return take_status(payload);
    case Message::background: background_.add(payload); return true;
    case Message::transferred: return take_transferred(payload);
    case Message::lost: {
      std::optional<Ending> ending = unpack_ending(payload);
      if (ending && !ending->refusal) lose(std::move(*ending));
      return is_lost_;
    }
    case Message::killed:
      if (!first_may_end()) return false;
      note_killed();
      return true;
    case Message::held:
      if (!held_ || !stream_.is_held()) return false;
      hold_deadline_.cancel();
      std::exchange(held_, nullptr)("");
      return true;
    default: return false;
  }
}

bool GuestLink::take_status(std::string_view payload) {
  GuestStatus told;
  bool is_answer = false;
  if (!unpack(payload, std::tuple_cat(std::tie(is_answer), told.fields()))) return false;
  if (is_answer && measurements_under_way_-- == 0) return false;
  const auto has_grown = [&](std::uint64_t GuestStatus::*count) {
    return told.*count >= status_.*count && told.*count <= UINT32_MAX;
  };
  if (!has_grown(&GuestStatus::memory_kills) || !has_grown(&GuestStatus::refused_processes) ||
      !has_grown(&GuestStatus::lost_interpreters)) {
    return false;
  }
  status_ = told;
  return true;
}

bool GuestLink::take_transferred(std::string_view payload) {
  if (!transferred_) return state_ != State::live;
  bool has_failed = false;
  int error_number = 0;
  std::string text;
  if (!unpack(payload, std::tie(has_failed, error_number, text))) return false;
  if (error_number != 0 && (error_number < 0 || ::strerrorname_np(error_number) == nullptr)) return false;
  transfer_deadline_.cancel();
  const Done done = std::exchange(transferred_, nullptr);
  has_failed ? done(std::unexpected(Error{printable(text.substr(0, kKiB)), error_number}))
             : done(std::move(text));
  return true;
}

bool GuestLink::take_end(GuestProcess& process, std::string_view payload) {
  std::optional<ProcessEnd> end = unpack_end(payload);
  if (!end) return false;
  if (process.kind() != ProcessOrder::Kind::first) {
    process.end(std::move(*end));
    return true;
  }
  if (!first_may_end()) return false;
  if (outlives_first_process()) note_killed();
  empty_soon(std::move(*end));
  return true;
}

bool GuestLink::accept(ChannelId channel) {
  if (!spec_.has_gate || channel < kFirstAgentsChannel || tunnels_.contains(channel)) return false;
  // The agent has no more than half as many open, but may be quicker to close them.
  if (state_ != State::live || tunnels_.size() >= 2 * kMaxGateTunnels) {
    stream_.send(Message::drop, channel);
    return true;
  }
  open_tunnel(channel);
  events_.wants_gate(channel);
  return true;
}

std::string GuestLink::take_background_output() {
  return std::exchange(background_, OutputBuffer(spec_.background_bytes + kKiB)).text();
}

// The ending

// One that serves others ends only when it is told to.
bool GuestLink::first_may_end() const {
  const auto first = processes_.find(kFirstChannel);
  return state_ != State::live || first == processes_.end() || first->second->may_end();
}

void GuestLink::note_killed() {
  if (state_ != State::live) return;
  state_ = State::killed;
  transferred_ = nullptr;
  transfer_deadline_.cancel();
  expect_within(deadline_, 5s);
  events_.killed();
}

void GuestLink::kill() {
  if (state_ == State::empty && !tunnels_.empty()) {
    break_off(Ending::fault(Cause::cell_lost, "it was killed"));
  }
  if (state_ != State::live || !processes_.contains(kFirstChannel)) return;
  stream_.send(Message::kill);
  note_killed();
  if (is_broken_) empty_soon({.signal = SIGKILL});
}

void GuestLink::break_off(Ending ending) {
  if (std::exchange(is_broken_, true)) return;
  stream_.close();
  events_.broken();
  // From the event loop, since one of them may be what found the fault.
  hold_deadline_.after({}, [this] {
    tunnels_.clear();
    if (held_) std::exchange(held_, nullptr)(fail("its cell has ended"));
  });
  if (state_ <= State::killed) lose(std::move(ending));
  if (state_ == State::killed) empty_soon({.signal = SIGKILL});
}

// It is told from the event loop, so that the handler may destroy the link.
void GuestLink::lose(Ending ending) {
  if (std::exchange(is_lost_, true)) return;
  loss_timer_.after({}, [this, ending = std::move(ending)] { std::exchange(events_.lost, nullptr)(ending); });
}

void GuestLink::empty_soon(ProcessEnd first_end) {
  state_ = State::emptying;
  deadline_.after({}, [this, end = std::move(first_end)] { empty(end, Clock::now() + kMaxTimeToDie); });
}

void GuestLink::empty(ProcessEnd first_end, Clock::time_point give_up_at) {
  if (!events_.is_shut() && Clock::now() < give_up_at) {
    return deadline_.after(1ms, [this, end = std::move(first_end), give_up_at] { empty(end, give_up_at); });
  }
  state_ = State::empty;
  tunnels_.clear();
  while (!processes_.empty() && processes_.rbegin()->first != kFirstChannel) {
    processes_.rbegin()->second->end({});
  }
  if (!processes_.empty()) processes_.begin()->second->end(std::move(first_end));
}

}  // namespace sandboxd
