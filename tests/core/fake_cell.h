#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "supervisor/cell/cell.h"
#include "supervisor/cell/session_group.h"

// A cell in which nothing happens until a test says so, which holds each race open for as long as it likes.
namespace sandboxd::fake {

class FakeCell;

class FakeProcess final : public CellProcess {
 public:
  FakeProcess(FakeCell& cell, const ProcessOrder& order, Listener& to_tell);
  FakeProcess(const FakeProcess&) = delete;
  FakeProcess& operator=(const FakeProcess&) = delete;
  ~FakeProcess() override;

  Outflow::Progress write(Inlet inlet, Outflow& bytes) override;
  void close_input() override { is_input_closed = true; }
  void resume_output() override {}
  void reply_to_tool_call(const std::string& payload) override { replies.push_back(payload); }
  void stop() override;

  void start();
  // This is destroyed by it.
  void end(ProcessEnd how);

  const ProcessOrder::Kind kind;
  Listener& listener;
  std::string input;
  std::vector<std::string> replies;
  bool has_started = false, is_stopped = false, is_input_closed = false;

 private:
  FakeCell& cell_;
};

struct FakeHost;

class FakeCell final : public Cell {
 public:
  FakeCell(FakeHost& host, const Plan& for_plan);
  FakeCell(const FakeCell&) = delete;
  FakeCell& operator=(const FakeCell&) = delete;
  ~FakeCell() override;

  void prepare(Events events) override { events_ = std::move(events); }
  std::unique_ptr<CellProcess> start(const ProcessOrder& order, CellProcess::Listener& listener) override;
  void transfer(const FileCall& call, std::function<void(Result<std::string>)> done) override;
  void collect(CollectOrder order, std::function<void(Result<>)> done) override;
  void save(const SaveOrder& order, SaveOrder::Done done) override;
  void snapshot(const SaveOrder& order, SaveOrder::Done done) override { save(order, std::move(done)); }
  void keep_after_crash(const std::string& /*snapshot*/) override {}
  void kill() override;
  CellCounters counters() override { return used; }
  [[nodiscard]] std::chrono::microseconds cpu_time() const override { return used.cpu; }
  [[nodiscard]] std::optional<std::chrono::microseconds> cpu_wait_time() const override { return waited; }
  [[nodiscard]] std::uint64_t memory_bytes() const override { return held_bytes; }
  [[nodiscard]] std::chrono::microseconds throttled_time() const override { return {}; }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override { return peak_bytes; }
  [[nodiscard]] bool is_disk_full() const override { return false; }
  [[nodiscard]] DiskUse disk_use() const override { return {}; }
  [[nodiscard]] bool has_background_work() const override { return false; }
  void enforce_memory_limit() override {}
  void set_yielding(bool /*is_yielding*/) override {}
  void rest() override {}
  [[nodiscard]] std::uint64_t lost_interpreters() const override { return 0; }
  std::string take_background_output() override { return {}; }
  void keep_until_gone(Reservation memory) override;

  // Each of these may lead to this cell's end.
  void become_ready();
  void lose();
  // The next thing that a cell would do if left alone. Code exits with 0, and what was stopped dies.
  void go_on();

  const Plan& plan;
  std::list<FakeProcess*> processes;  // the first process is first
  CellCounters used;
  std::chrono::microseconds waited{};
  std::uint64_t peak_bytes = 0, held_bytes = 0;
  bool is_killed = false;
  bool flushes_before_stopping = false;  // then the test must kill it

 private:
  void end_collection();

  FakeHost& host_;
  Events events_;
  bool is_ready_ = false, is_lost_ = false;
  std::function<void(Result<std::string>)> transferred_;
  SaveOrder::Done saved_;
  CollectOrder collection_;
  std::function<void(Result<>)> collected_;
};

struct FakeHost final : CellPools, SessionGroup {
  std::shared_ptr<CellPool> of(const std::shared_ptr<const ActivePolicy>& policy) override;
  [[nodiscard]] Json stats() const override;
  [[nodiscard]] std::uint64_t memory_bytes() const override;
  void cap_memory(std::uint64_t /*bytes*/) override {}
  void set_yielding(bool /*is_yielding*/) override {}

  std::list<FakeCell*> cells;
  std::size_t cells_taken = 0;
  std::string snapshot_folder;
  std::vector<Reservation> memory_of_dying_cells;
};

}  // namespace sandboxd::fake
