#include "supervisor/host/disk_link.h"

#include "base/codec/text.h"
#include "base/loop/log.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

using DiskOrderKind = wire::DiskOrder::Kind;

std::string order_text(DiskOrderKind kind, const SaveOrder& order) {
  return Packet::of(wire::DiskOrder{kind, order.merged_mib, Snapshot::kLayersKept}, order.snapshot).bytes;
}

}  // namespace

void DiskLink::keep_after_crash(const std::string& snapshot) {
  link_.send({.kind = wire::Request::Kind::order_disk, .cell = cell_},
             order_text(DiskOrderKind::name, {snapshot}));
}

void DiskLink::save(const SaveOrder& order, SaveOrder::Done done) {
  done_ = std::move(done);
  if (is_gone_) return on_cell_gone();
  link_.send({.kind = wire::Request::Kind::destroy_cell, .cell = cell_},
             order_text(DiskOrderKind::keep, order));
}

// The processes are frozen, not the filesystem: a crash would leave that frozen, and its writers unkillable.
void DiskLink::snapshot(const SaveOrder& order, SaveOrder::Done done) {
  done_ = std::move(done);
  if (is_gone_) return on_cell_gone();
  if (const Result<> asked = cgroup_.set_frozen(true); !asked) {
    return timer_.after({}, [this, asked] { finish(std::unexpected(asked.error())); });
  }
  is_frozen_ = true;
  frozen_at_ = Clock::now();
  copy_once_frozen(order);
}

void DiskLink::copy_once_frozen(const SaveOrder& order) {
  using namespace std::chrono_literals;
  if (cgroup_.is_frozen()) {
    return link_.send({.kind = wire::Request::Kind::order_disk, .cell = cell_},
                      order_text(DiskOrderKind::copy, order));
  }
  const Clock::duration waited = Clock::now() - frozen_at_;
  timer_.after(std::clamp<Clock::duration>(waited / 2, 100us, 20ms), [this, order, waited] {
    waited < 30s ? copy_once_frozen(order) : finish(fail("its processes did not stand still in 30 s"));
  });
}

Clock::duration DiskLink::frozen_time() const {
  return earlier_frozen_time_ + (is_frozen_ ? Clock::now() - frozen_at_ : Clock::duration{});
}

void DiskLink::after_unfrozen(Timer& timer, Clock::duration delay, std::function<void()> callback) const {
  timer.after(delay, [this, &timer, callback = std::move(callback), before = frozen_time()] {
    const Clock::duration owed = frozen_time() - before;
    owed > Clock::duration{} ? after_unfrozen(timer, owed, callback) : callback();
  });
}

void DiskLink::thaw() {
  earlier_frozen_time_ = frozen_time();
  if (std::exchange(is_frozen_, false) && !is_gone_) log::if_failed(cgroup_.set_frozen(false));
}

void DiskLink::on_report(Packet report) {
  using Kind = wire::MounterReport::Kind;
  const Kind kind = report.take_header<wire::MounterReport>().value_or(wire::MounterReport{}).kind;
  if (kind == Kind::copied) return thaw();
  finish(kind == Kind::failed ? fail(printable(report.bytes)) : Result<bool>(kind == Kind::saved_merged));
}

void DiskLink::on_cell_gone() {
  is_gone_ = true;
  if (done_) timer_.after({}, [this] { finish(fail("its cell has been lost")); });
}

void DiskLink::finish(Result<bool> saved) {
  thaw();
  if (done_) std::exchange(done_, nullptr)(std::move(saved));
}

}  // namespace sandboxd
