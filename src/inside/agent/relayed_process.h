#pragma once

#include <memory>

#include "supervisor/guest/flow.h"
#include "supervisor/processes/cell_processes.h"

namespace sandboxd {

// The agent's side of a GuestProcess: it runs the process, and tells the supervisor what that does.
class RelayedProcess final : public CellProcess::Listener {
 public:
  // `ending` comes ahead of the last message, and `ended` may destroy this.
  struct Events {
    std::function<void(const ProcessEnd& end)> ending;
    std::function<void()> ended;
  };

  RelayedProcess(GuestStream& stream, CellProcesses& cell, ChannelId channel, Events events)
      : stream_(stream), cell_(cell), channel_(channel), events_(std::move(events)) {}

  void take(Message message, std::string payload);

  // For a copy of the guest, whose supervisor knows nothing of this process. A command then goes on as one
  // that a call has left running. Gives false for any other kind, which cannot.
  bool disown();

  void on_start(Clock::time_point when, bool is_fresh) override;
  void on_ready() override { tell(Message::ready); }
  void on_false_start() override;
  void on_writable(CellProcess::Inlet inlet) override;
  bool on_output(Stream stream, std::string_view bytes) override;
  [[nodiscard]] std::size_t max_report_bytes(wire::Frame kind) const override;
  void on_report(wire::Frame kind, std::optional<std::string> payload) override;
  void on_end(ProcessEnd end) override;

 private:
  struct Inflow {
    Outflow unwritten;
    Receipt receipt;
    bool is_broken = false;
  };

  Inflow& inflow(CellProcess::Inlet inlet) { return inflows_.at(std::to_underlying(inlet)); }
  void tell(Message message, std::string_view payload = {});
  void take_start(std::string_view payload);
  void take_setup(std::string bytes);
  void take_control(Message message, const std::string& payload);

  GuestStream& stream_;
  CellProcesses& cell_;
  ChannelId channel_;
  Events events_;
  ProcessSpec spec_;
  std::size_t own_setup_bytes_ = 0;  // it starts once those of its spec have come
  std::array<std::size_t, kReportKinds.size()> report_bounds_{};
  std::array<Inflow, 2> inflows_;
  Window output_;
  bool is_input_over_ = false, awaits_rewind_ = false, is_disowned_ = false;
  std::unique_ptr<CellProcess> process_;
};

}  // namespace sandboxd
