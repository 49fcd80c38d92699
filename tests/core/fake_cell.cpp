#include "fake_cell.h"

#include "base/sys/files.h"

#include <gtest/gtest.h>

#include <csignal>

#include "base/codec/json.h"

namespace sandboxd::fake {
namespace {

class FakePool final : public CellPool {
 public:
  explicit FakePool(FakeHost& host) : host_(host) {}

  std::unique_ptr<Cell> take(const Plan& plan) override { return std::make_unique<FakeCell>(host_, plan); }
  void refill_soon() override {}

 private:
  FakeHost& host_;
};

}  // namespace

std::shared_ptr<CellPool> FakeHost::of(const std::shared_ptr<const ActivePolicy>& /*policy*/) {
  return std::make_shared<FakePool>(*this);
}

Json FakeHost::stats() const { return Json::array(); }

std::uint64_t FakeHost::memory_bytes() const {
  std::uint64_t bytes = 0;
  for (const FakeCell* cell : cells) bytes += cell->held_bytes;
  return bytes;
}

FakeProcess::FakeProcess(FakeCell& cell, const ProcessOrder& order, Listener& to_tell)
    : kind(order.kind), listener(to_tell), cell_(cell) {
  cell.processes.push_back(this);
}

FakeProcess::~FakeProcess() { cell_.processes.remove(this); }

Outflow::Progress FakeProcess::write(Inlet inlet, Outflow& bytes) {
  for (; bytes.size() > 0; bytes.consume(bytes.front().size())) {
    if (inlet == Inlet::input) input += bytes.front();
  }
  return Outflow::Progress::drained;
}

void FakeProcess::stop() {
  is_stopped = true;
  if (kind == ProcessOrder::Kind::first && !cell_.flushes_before_stopping) cell_.kill();
}

void FakeProcess::start() {
  has_started = true;
  listener.on_start(Clock::now(), false);
}

void FakeProcess::end(ProcessEnd how) { listener.on_end(std::move(how)); }

FakeCell::FakeCell(FakeHost& host, const Plan& for_plan) : plan(for_plan), host_(host) {
  host.cells.push_back(this);
  ++host.cells_taken;
}

FakeCell::~FakeCell() {
  EXPECT_TRUE(processes.empty()) << "a cell was destroyed before its processes";
  EXPECT_FALSE(collected_) << "a cell was destroyed while its outputs were read";
  EXPECT_FALSE(saved_) << "a cell was destroyed while it was saved";
  host_.cells.remove(this);
}

std::unique_ptr<CellProcess> FakeCell::start(const ProcessOrder& order, CellProcess::Listener& listener) {
  EXPECT_TRUE(is_ready_ && !is_killed) << "a process was started in a cell that cannot run it";
  return std::make_unique<FakeProcess>(*this, order, listener);
}

void FakeCell::transfer(const FileCall& /*call*/, std::function<void(Result<std::string>)> done) {
  transferred_ = std::move(done);
}

void FakeCell::collect(CollectOrder order, std::function<void(Result<>)> done) {
  EXPECT_TRUE(processes.empty()) << "outputs were collected while a process ran";
  is_killed = false;
  collection_ = std::move(order);
  collected_ = std::move(done);
}

void FakeCell::save(const SaveOrder& order, SaveOrder::Done done) {
  EXPECT_FALSE(saved_) << "a cell was saved twice at once";
  EXPECT_TRUE(write_file(host_.snapshot_folder + "/" + order.snapshot + ".disk", ""));
  saved_ = std::move(done);
}

void FakeCell::kill() {
  transferred_ = nullptr;
  if (!std::exchange(is_killed, true) && !collected_) events_.killed();
}

void FakeCell::keep_until_gone(Reservation memory) {
  host_.memory_of_dying_cells.push_back(std::move(memory));
}

void FakeCell::become_ready() {
  is_ready_ = true;
  events_.ready();
}

void FakeCell::lose() {
  if (std::exchange(is_lost_, true)) return;
  if (collected_) return end_collection();
  std::exchange(events_.lost, nullptr)(Ending::fault(Cause::cell_lost, "the test lost it"));
}

void FakeCell::end_collection() {
  const auto hand_over = [this]() -> Result<> {
    if (is_killed || is_lost_) return fail("the collection was broken off");
    TRY(collection_.take(wire::Frame::artifact, collection_.globs.front()));
    return collection_.take(wire::Frame::collected, "");
  };
  const Result<> handed_over = hand_over();
  std::exchange(collected_, nullptr)(handed_over);
}

void FakeCell::go_on() {
  if (collected_) return end_collection();
  if (!is_ready_ && !is_lost_) return become_ready();
  if (transferred_) return std::exchange(transferred_, nullptr)(std::string("0\0", 2));
  if (saved_ && (processes.empty() || !is_killed)) return std::exchange(saved_, nullptr)(false);
  if (processes.empty()) return;
  FakeProcess& last = *processes.back();
  if (is_killed || last.is_stopped) {
    return last.end(last.has_started ? ProcessEnd{.signal = SIGKILL} : ProcessEnd{});
  }
  if (!last.has_started) return last.start();
  if (last.kind == ProcessOrder::Kind::first && (plan.job.is_session() || plan.job.grading)) {
    return last.listener.on_ready();
  }
  last.end({.exit_code = 0});
}

}  // namespace sandboxd::fake
