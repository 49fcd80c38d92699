#pragma once

#include "base/loop/event_loop.h"
#include "supervisor/cell/session_group.h"
#include "supervisor/host/cgroup_meter.h"

namespace sandboxd {

// The cgroup that has those of all sessions in it.
class HostSessionGroup final : public SessionGroup {
 public:
  explicit HostSessionGroup(EventLoop& loop) : loop_(loop) {}

  [[nodiscard]] std::uint64_t memory_bytes() const override { return meter_.held_memory_bytes(); }
  void cap_memory(std::uint64_t bytes) override;
  void set_yielding(bool is_yielding) override { meter_.set_yielding(is_yielding); }

 private:
  EventLoop& loop_;
  CgroupMeter meter_{CgroupFolders::of(true), "."};
  std::uint64_t wanted_cap_ = 0, cap_ = 0;
  bool is_capping_ = false;
};

}  // namespace sandboxd
