#pragma once

#include <memory>

#include "supervisor/host/host_cell.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {

// A cell of namespaces on the host's own kernel.
class NativeCell final : public HostCell {
 public:
  using HostCell::HostCell;

  std::unique_ptr<CellProcess> start(const ProcessOrder& order, CellProcess::Listener& listener) override {
    return processes_->start(spec_for(order), listener);
  }
  void transfer(const FileCall& call, std::function<void(Result<std::string>)> done) override {
    processes_->transfer(call, std::move(done));
  }
  void collect(CollectOrder order, std::function<void(Result<>)> done) override;
  void save(const SaveOrder& order, SaveOrder::Done done) override;
  void snapshot(const SaveOrder& order, SaveOrder::Done done) override {
    handle().disk_link().snapshot(order, std::move(done));
  }
  void kill() override;

  CellCounters counters() override;
  [[nodiscard]] std::uint64_t memory_bytes() const override { return handle().meter().held_memory_bytes(); }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override {
    return std::max(handle().peak_memory_bytes(), own_peak_bytes_);
  }
  [[nodiscard]] bool has_background_work() const override {
    return handle().processes() > processes_->own_processes();
  }
  void enforce_memory_limit() override;
  [[nodiscard]] std::uint64_t lost_interpreters() const override { return processes_->lost_interpreters(); }
  std::string take_background_output() override { return processes_->background().take(); }

 protected:
  void on_prepared(CellSpec spec) override;
  void on_lost(Ending ending) override { processes_->lose(std::move(ending)); }

 private:
  std::unique_ptr<CellProcesses> processes_;  // once it is prepared
  bool is_collecting_ = false;
  std::uint64_t own_memory_kills_ = 0, own_peak_bytes_ = 0;  // of enforce_memory_limit()
};

}  // namespace sandboxd
