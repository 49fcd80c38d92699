#include "inside/agent/agent.h"

#include <sys/socket.h>
#include <sys/statfs.h>

#include "base/sys/files.h"
#include "confine/loopback.h"
#include "inside/agent/vm_boot.h"
#include "wire/gate.h"

namespace sandboxd {
namespace {

// Before any job, so nothing else is on its way.
[[noreturn]] void give_up(Message message, std::string_view why) {
  std::ignore = write_all(STDOUT_FILENO, frame_of(message, 0, why));
  ::_exit(1);
}

}  // namespace

Agent::Agent(EventLoop& loop, GuestEnclosure& enclosure, Fd incoming, Fd outgoing, bool is_in_vm)
    : loop_(loop),
      enclosure_(enclosure),
      is_in_vm_(is_in_vm),
      stream_(loop, Watch(loop, std::move(incoming)), Watch(loop, std::move(outgoing)),
              {[](Message, ChannelId) { return SIZE_MAX; },
               [this](Message message, ChannelId channel, std::optional<std::string> payload) {
                 take(message, channel, std::move(payload).value_or(""));
               },
               [] { ::_exit(0); }}) {}

void Agent::take(Message message, ChannelId channel, std::string payload) {
  if (stream_.is_held()) message == Message::wake ? stream_.drop_held() : stream_.release();
  if (channel == 0) {
    const Result<> done = take_for_cell(message, std::move(payload));
    if (!done) give_up(Message::lost, pack_ending(Ending::fault(Cause::setup_failed, done.error().message)));
  } else if (channel == kFirstChannel && is_copy_ && message != Message::stop) {
    take_for_first_of_copy(message);
  } else if (message == Message::start) {
    start(channel, std::move(payload));
  } else if (message == Message::collect) {
    open_tunnel(channel, duplicate(enclosure_.init_socket()).value_or(Fd()));
  } else if (const auto tunnel = tunnels_.find(channel); tunnel != tunnels_.end()) {
    std::ignore = tunnel->second.take(message, std::move(payload));  // the supervisor keeps the rules
  } else if (message == Message::drop) {
    processes_.erase(channel);
  } else if (const auto process = processes_.find(channel); process != processes_.end()) {
    process->second->take(message, std::move(payload));
  }
}

Result<> Agent::take_for_cell(Message message, std::string payload) {
  switch (message) {
    case Message::rehearse: answer_whether_waiting(enclosure_.rehearse()); break;
    case Message::wake: answer_whether_waiting(wake(std::move(payload))); break;
    case Message::prepare: return prepare(payload);
    case Message::transfer: transfer(payload); break;
    case Message::kill: cell_->kill(); break;
    case Message::free_memory: enclosure_.kill_largest_process(); [[fallthrough]];
    case Message::measure: tell_status(true); break;
    case Message::hold:
      stream_.send(Message::held);
      stream_.hold();
      break;
    default: break;
  }
  return {};
}

// Waking

// The supervisor reads no message yet, only these bytes. So a copy, whose session runs, holds back all
// others.
void Agent::answer_whether_waiting(const Result<>& done) {
  if (!done) give_up(Message::setup_failed, done.error().message);
  stream_.send(Message::waiting);
  stream_.hold();
}

Result<> Agent::wake(std::string payload) {
  if (cell_) {
    become_copy();
    return {};
  }
  const auto shape = TRY(Packet{std::move(payload)}.take_header<wire::Wake>());
  if (is_in_vm_) {
    const AsRoot as_root;
    TRY(seed_kernel(shape));
  }
  return enclosure_.make(shape);
}

// The session's interpreter and keeper go on. Whatever led to the old supervisor does not.
void Agent::become_copy() {
  is_copy_ = true;
  totals_before_copy_ = totals_;
  tunnels_.clear();
  for (auto& [channel, process] : std::exchange(processes_, {})) {
    if (channel == kFirstChannel) {
      processes_[channel] = std::move(process);
    } else if (process->disown()) {
      disowned_.push_back(std::move(process));
    }
  }
  cell_->reseed();
}

// It has had its set-up long ago.
void Agent::take_for_first_of_copy(Message message) {
  if (message != Message::start) return;
  stream_.send(Message::broken, kFirstChannel, pack(std::tuple{Message::setup, 0}));
  stream_.send(Message::started, kFirstChannel, pack(std::tuple{true}));
  stream_.send(Message::ready, kFirstChannel);
}

Result<> Agent::prepare(std::string_view payload) {
  std::int64_t now_ns = 0;
  CellSpec spec;
  if (!unpack(payload, std::tuple_cat(std::tie(now_ns), spec.fields()))) return fail("read its order");
  if (is_copy_) {
    cell_->keep_files(spec.keeps_files);
    accept();
    return {};
  }
  if (is_in_vm_) {
    const AsRoot as_root;
    TRY(set_clock(now_ns));
  }
  const CellProcesses::Events events{
      .lost = [this](const Ending& ending) { stream_.send(Message::lost, 0, pack_ending(ending)); },
      .killed = [this] { stream_.send(Message::killed); },
      .is_shut = [] { return true; }};
  TRY(enclosure_.limit(spec));
  if (spec.has_gate) gate_ = Watch(loop_, TRY(listen_on_loopback(wire::kGatePort)));
  accept();
  cell_ = std::make_unique<CellProcesses>(loop_, enclosure_, std::move(spec), events);
  return {};
}

// Serving

void Agent::start(ChannelId channel, std::string payload) {
  const auto tell_rest = [this](const ProcessEnd& end) {
    if (end.exec_errno == EAGAIN) ++totals_.refused_processes;
    if (const std::string text = cell_->background().take(); !text.empty()) {
      stream_.send(Message::background, 0, text);
    }
    tell_status(false, 1);
  };
  auto process = std::make_unique<RelayedProcess>(
      stream_, *cell_, channel,
      RelayedProcess::Events{tell_rest, [this, channel] { processes_.erase(channel); }});
  (processes_[channel] = std::move(process))->take(Message::start, std::move(payload));
}

void Agent::transfer(std::string_view payload) {
  Packet order;
  if (!unpack(payload, std::tie(order.bytes, transfer_.path, transfer_.user, transfer_.content))) return;
  transfer_.order = order.take_header<wire::FileOrder>().value_or(wire::FileOrder{});
  cell_->transfer(transfer_, [this](const Result<std::string>& answer) {
    tell_status(false);
    const Error error = answer ? Error{} : answer.error();
    const bool has_failed = !answer;
    stream_.send(Message::transferred, 0,
                 pack(std::tie(has_failed, error.code, answer ? *answer : error.message)));
  });
}

void Agent::open_tunnel(ChannelId channel, Fd socket) {
  const auto forget = [this, channel] {
    tunnels_.erase(channel);
    accept();
  };
  tunnels_.try_emplace(channel, loop_, stream_, channel, forget).first->second.attach(std::move(socket));
}

void Agent::accept() {
  while (gate_ && tunnels_.size() < kMaxGateTunnels) {
    Fd socket(::accept4(gate_.fd(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return gate_.when_readable([this] { accept(); });
    do {
      last_tunnel_ = kFirstAgentsChannel + ((last_tunnel_ + 1) % kFirstAgentsChannel);
    } while (tunnels_.contains(last_tunnel_));
    stream_.send(Message::accepted, last_tunnel_);
    open_tunnel(last_tunnel_, std::move(socket));
  }
}

// gVisor does not count the forks that it refuses, so there it is noted when the job is seen to have all that
// it may.
void Agent::tell_status(bool is_answer, std::uint64_t ended) {
  const std::uint64_t processes = enclosure_.processes();
  const bool is_at_limit = processes + ended >= cell_->spec().processes && processes > 1;
  const bool has_reached_limit = !std::exchange(is_at_process_limit_, is_at_limit) && is_at_limit;
  totals_.refused_processes = enclosure_.cgroup().refused_processes().value_or(totals_.refused_processes +
                                                                               (has_reached_limit ? 1 : 0));
  totals_.memory_kills = enclosure_.memory_kills();
  totals_.lost_interpreters = cell_->lost_interpreters();
  struct statfs disk {};
  ::fstatfs(enclosure_.disk(), &disk);
  GuestStatus status{totals_.memory_kills - totals_before_copy_.memory_kills,
                     totals_.refused_processes - totals_before_copy_.refused_processes,
                     totals_.lost_interpreters - totals_before_copy_.lost_interpreters,
                     (disk.f_blocks - disk.f_bfree) * static_cast<std::uint64_t>(disk.f_bsize),
                     disk.f_bavail == 0 || (disk.f_files > 0 && disk.f_ffree == 0),
                     processes > cell_->own_processes()};
  stream_.send(Message::status, 0, pack(std::tuple_cat(std::tie(is_answer), status.fields())));
}

}  // namespace sandboxd
