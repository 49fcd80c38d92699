#include "supervisor/host/guest_cell.h"

#include <sys/socket.h>

#include "base/codec/text.h"
#include "supervisor/host/output_reader.h"
#include "supervisor/processes/connection_process.h"
#include "wire/gate.h"
#include "wire/init.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;
using DriverKind = wire::DriverOrder::Kind;

Result<bool> memory_not_saved(const Error& why) {
  return std::unexpected(Error{"its memory cannot be saved: " + why.message, SaveOrder::kMemoryFailed});
}

}  // namespace

void GuestCell::on_prepared(CellSpec spec) {
  constexpr int kSlownessOfEmulation = 10;
  Enclosure::Streams streams = handle().take_streams();
  runtime_errors_ = std::move(streams.errors);
  const auto kill_runtime = [this] {
    std::ignore = handle().kill();  // fails only where the cgroup is gone
    driver_timer_.after({}, [this] {
      for (const auto& done : std::exchange(awaited_answers_, {})) done(fail("its cell has ended"));
    });
  };
  const auto wants_gate = [this](ChannelId channel) {
    awaiting_gate_.push_back(channel);
    connect_next_to_gate();
  };
  guest_ = std::make_unique<GuestLink>(
      loop(), std::move(streams.output), std::move(streams.input), std::move(spec),
      plan().policy->is_emulated ? kSlownessOfEmulation : 1,
      GuestLink::Events{
          .lost = [this](Ending ending) { raise_lost(std::move(ending)); },
          .killed = [this] { raise_killed(); },
          .broken = kill_runtime,
          .why_closed = [this] { return why_runtime_ended(); },
          .is_shut = [this] { return (!guest_->is_broken() || handle().is_still()) && shut_gate(); },
          .wants_gate = wants_gate,
          .after_unfrozen = std::bind_front(&CellHandle::after_unfrozen, &handle())});
  handle().events.exited = [this](const wire::JobExit&) { guest_->break_off(why_runtime_ended()); };
  if (!plan().environment) return;
  driver_ = std::make_unique<FrameStream>(std::move(streams.runner));
  driver_->listen({[](wire::Frame) { return kKiB; },
                   [this](wire::Frame kind, const std::optional<std::string>& why) {
                     if (awaited_answers_.empty() || guest_->is_broken()) return;
                     const auto done = std::move(awaited_answers_.front());
                     awaited_answers_.pop_front();
                     if (awaited_answers_.empty()) driver_timer_.cancel();
                     done(kind == wire::Frame::waiting ? Result<>{} : fail(printable(why.value_or(""))));
                   }});
  if (plan().is_from_memory()) order_driver(DriverKind::go_on, [](const Result<>&) {});
}

Ending GuestCell::why_runtime_ended() const {
  if (handle().memory_kills() == 0) return Ending::fault(Cause::cell_lost, "its guest's runtime ended");
  if (has_reached(handle().peak_memory_bytes(), handle().limits().memory_mib)) {
    return {Status::memory_limit, Cause::memory_mib};
  }
  return Ending::fault(Cause::host_out_of_memory, "the host ran out of memory");
}

// The gate listens in the runtime's own network, where only init can make a socket. It is asked for one at a
// time.
void GuestCell::connect_next_to_gate() {
  if (from_init_ || awaiting_gate_.empty()) return;
  const auto attach = [this](Fd socket) {
    guest_->attach_gate(awaiting_gate_.front(), std::move(socket));
    awaiting_gate_.pop_front();
    connect_next_to_gate();
  };
  Result<SocketPair> sockets = make_socket_pair(SOCK_SEQPACKET);
  if (!sockets || !wire::give_init_socket(handle().init_socket(), wire::Frame::give_sockets,
                                          std::move(sockets->theirs))) {
    return attach({});
  }
  from_init_ = Watch(loop(), std::move(sockets->ours));
  from_init_.when_readable([this, attach] {
    std::vector<Fd> given = receive_packet(from_init_.release().get()).value_or(Packet{}).fds;
    const bool is_connecting = !given.empty() && connect_to_loopback(given.front().get(), wire::kGatePort);
    attach(is_connecting ? std::move(given.front()) : Fd());
  });
}

// Files

void GuestCell::collect(CollectOrder order, std::function<void(Result<>)> done) {
  // The job keeps its own ending, such as the limit that took its guest with it.
  if (guest_->is_broken()) {
    return loop().offload_apart(
        [order = std::move(order)]() -> Result<> {
          TRY(order.take(wire::Frame::skipped, std::string("unreadable") + '\0' + "."));
          return order.take(wire::Frame::collected, {});
        },
        std::move(done));
  }
  Result<SocketPair> sockets = make_socket_pair(SOCK_STREAM);
  if (sockets) guest_->connect_to_init(std::move(sockets->ours), 30s + (order.limit_bytes / kMiB * 100ms));
  const std::string folder = plan().environment ? plan().environment->folder : "";
  loop().offload_apart(
      [sockets = std::move(sockets), folder, order = std::move(order)]() -> Result<> {
        if (!sockets) return std::unexpected(sockets.error());
        return read_outputs(sockets->theirs.get(), folder, order);
      },
      std::move(done));
}

void GuestCell::save(const SaveOrder& order, SaveOrder::Done done) {
  handle().events = {};
  driver_->close();
  handle().save(order, std::move(done));
}

// The checkpoint is written to the cell's own disk, so the snapshot has it and the files of the same instant.
void GuestCell::snapshot(const SaveOrder& order, SaveOrder::Done done) {
  if (!order.has_memory) return handle().disk_link().snapshot(order, std::move(done));
  snapshot_done_ = std::move(done);
  guest_->hold([this, order](const Result<std::string>& held) {
    held ? save_memory(order) : std::exchange(snapshot_done_, nullptr)(memory_not_saved(held.error()));
  });
}

void GuestCell::save_memory(const SaveOrder& order) {
  order_driver(DriverKind::save_memory, [this, order](const Result<>& saved) {
    if (!saved) return go_on(memory_not_saved(saved.error()));
    handle().disk_link().snapshot(order, std::bind_front(&GuestCell::go_on, this));
  });
}

void GuestCell::go_on(Result<bool> saved) {
  order_driver(DriverKind::go_on, [this, saved = std::move(saved)](const Result<>& resumed) {
    resumed ? guest_->go_on() : guest_->break_off(why_runtime_ended());
    // From the event loop, since it may lead to the end of this cell.
    loop().post([done = std::exchange(snapshot_done_, nullptr), saved] { done(saved); });
  });
}

void GuestCell::order_driver(DriverKind kind, std::function<void(Result<>)> done) {
  if (guest_->is_broken()) return done(fail("its cell has ended"));
  awaited_answers_.push_back(std::move(done));
  driver_->send(Packet::of(wire::DriverOrder{kind}).bytes);
  driver_timer_.after(10min,
                      [this] { guest_->break_off(Ending::fault(Cause::cell_lost, "its runtime hangs")); });
}

// Figures

CellCounters GuestCell::counters() {
  CellCounters all = host_counters();
  if (!guest_) return all;
  all.memory_kills += guest_->status().memory_kills + (has_ended_over_limit() ? 1 : 0);
  all.refused_processes += guest_->status().refused_processes;
  return all;
}

std::uint64_t GuestCell::used_bytes() const {
  const std::uint64_t held = memory_bytes();
  return held - std::min(held, runtimes_bytes());
}

// As a job can by its files, between two looks.
bool GuestCell::has_ended_over_limit() const {
  return plan().policy->rules.isolation == Isolation::gvisor && guest_->has_ended() &&
         !plan().job.is_session() && !plan().job.grading && peak_memory_bytes() > limit_bytes() &&
         used_bytes() > limit_bytes();
}

// One that is restored holds its session's memory from the start.
std::uint64_t GuestCell::runtimes_bytes() const {
  constexpr std::uint64_t kUsual = 48 * kMiB;
  return plan().is_from_memory() ? kUsual : handle().memory_before_job();
}

std::uint64_t GuestCell::peak_memory_bytes() const {
  const std::uint64_t peak = handle().peak_memory_bytes();
  const std::uint64_t before = plan().is_from_memory() ? runtimes_bytes() : handle().peak_before_job();
  const std::uint64_t of_kill = guest_ && guest_->status().memory_kills > 0 ? limit_bytes() : 0;
  return std::max({peak - std::min(peak, before), own_peak_bytes_, of_kill});
}

bool GuestCell::is_disk_full() const {
  return plan().environment ? HostCell::is_disk_full() : guest_->status().is_disk_full;
}

DiskUse GuestCell::disk_use() const {
  if (plan().environment) return HostCell::disk_use();
  return {std::min(guest_->status().disk_bytes, plan().limits.whole(Limit::disk_mib) * kMiB)};
}

// A microVM's own kernel holds the job to its limit.
void GuestCell::enforce_memory_limit() {
  guest_->measure(false);
  if (plan().policy->rules.isolation == Isolation::gvisor && !memory_timer_.pending()) watch_memory();
}

// gVisor has no limit of its own, and the host's would end the whole guest. So the agent is told to kill a
// process before that. gVisor gives memory back a moment later, so only what is not falling counts.
void GuestCell::watch_memory() {
  if (!guest_->is_live() || snapshot_done_) return;
  const std::uint64_t used = used_bytes();
  const std::uint64_t before = std::exchange(last_used_bytes_, used);
  own_peak_bytes_ = std::max(own_peak_bytes_, used);
  const bool is_over = used > limit_bytes();
  if (is_over && before > limit_bytes() && used >= before) {
    guest_->measure(true);
    last_used_bytes_ = 0;
    return memory_timer_.after(200ms, [] {});
  }
  if (is_over || used > before + kMiB) memory_timer_.after(4ms, [this] { watch_memory(); });
}

}  // namespace sandboxd
