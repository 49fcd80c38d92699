#pragma once

#include <deque>
#include <memory>

#include "supervisor/guest/guest_link.h"
#include "supervisor/host/host_cell.h"
#include "supervisor/processes/frame_stream.h"

namespace sandboxd {

// A cell with a kernel of its own: gVisor or a microVM, in a cell of namespaces that holds only that runtime.
// Its processes are reached through one stream to the agent inside. Its limits are those of the host's
// cgroup.
class GuestCell final : public HostCell {
 public:
  using HostCell::HostCell;

  std::unique_ptr<CellProcess> start(const ProcessOrder& order, CellProcess::Listener& listener) override {
    return guest_->start(spec_for(order), listener);
  }
  void transfer(const FileCall& call, std::function<void(Result<std::string>)> done) override {
    guest_->transfer(call, std::move(done));
  }
  void collect(CollectOrder order, std::function<void(Result<>)> done) override;
  void save(const SaveOrder& order, SaveOrder::Done done) override;
  void snapshot(const SaveOrder& order, SaveOrder::Done done) override;
  void kill() override {
    if (guest_) guest_->kill();
  }

  CellCounters counters() override;
  // With its runtime's, which the host must find room for too.
  [[nodiscard]] std::uint64_t memory_bytes() const override { return handle().meter().held_memory_bytes(); }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override;
  [[nodiscard]] bool is_disk_full() const override;
  [[nodiscard]] DiskUse disk_use() const override;
  [[nodiscard]] bool has_background_work() const override { return guest_->status().has_background_work; }
  void enforce_memory_limit() override;
  [[nodiscard]] std::uint64_t lost_interpreters() const override {
    return guest_->status().lost_interpreters;
  }
  std::string take_background_output() override { return guest_->take_background_output(); }

 protected:
  void on_prepared(CellSpec spec) override;
  void on_lost(Ending ending) override { guest_->break_off(std::move(ending)); }

 private:
  [[nodiscard]] Ending why_runtime_ended() const;
  [[nodiscard]] std::uint64_t limit_bytes() const { return plan().limits.whole(Limit::memory_mib) * kMiB; }
  [[nodiscard]] std::uint64_t runtimes_bytes() const;
  [[nodiscard]] std::uint64_t used_bytes() const;
  [[nodiscard]] bool has_ended_over_limit() const;
  void watch_memory();
  void connect_next_to_gate();

  // `done` gets the driver's answer, unless the guest is broken off first.
  void order_driver(wire::DriverOrder::Kind kind, std::function<void(Result<>)> done);
  void save_memory(const SaveOrder& order);
  void go_on(Result<bool> saved);

  // These once it is prepared.
  std::unique_ptr<GuestLink> guest_;
  std::unique_ptr<FrameStream> driver_;
  Watch runtime_errors_;  // never read, since a guest can write there

  std::deque<ChannelId> awaiting_gate_;
  Watch from_init_;  // with a socket for the first of those
  std::deque<std::function<void(Result<>)>> awaited_answers_;
  SaveOrder::Done snapshot_done_;
  std::uint64_t last_used_bytes_ = 0, own_peak_bytes_ = 0;
  Timer memory_timer_{loop()}, driver_timer_{loop()};
};

}  // namespace sandboxd
