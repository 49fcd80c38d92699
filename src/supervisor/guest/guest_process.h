#pragma once

#include "supervisor/guest/flow.h"
#include "supervisor/processes/spec.h"

namespace sandboxd {

class GuestLink;

// The supervisor's side of a process in a guest. Its listener hears only what a native process could have
// told it, and in such an order.
class GuestProcess final : public CellProcess {
 public:
  GuestProcess(GuestLink& link, ChannelId channel, ProcessSpec spec, Listener& listener);
  GuestProcess(const GuestProcess&) = delete;
  GuestProcess& operator=(const GuestProcess&) = delete;
  ~GuestProcess() override;

  Outflow::Progress write(Inlet inlet, Outflow& bytes) override;
  void close_input() override;
  void resume_output() override;
  void reply_to_tool_call(const std::string& payload) override;
  void signal(int number) override;
  void resize(TerminalSize size) override;
  void stop() override;

  // For the link.
  [[nodiscard]] ProcessOrder::Kind kind() const { return spec_.kind; }
  // Whether the guest may now say that it has ended.
  [[nodiscard]] bool may_end() const { return !is_first() || !is_ready_ || is_stopped_; }
  [[nodiscard]] std::size_t max_bytes(Message message) const;
  // Any but `ended`. Gives false if the guest has broken the rules.
  [[nodiscard]] bool take(Message message, std::optional<std::string> payload);
  // Tells the listener, which may destroy this.
  void end(ProcessEnd how);

 private:
  struct Inflow {
    Window window;
    bool is_awaited = false, is_broken = false;
  };

  [[nodiscard]] bool is_first() const { return spec_.kind == ProcessOrder::Kind::first; }
  Inflow& inflow(Inlet inlet) { return inflows_.at(std::to_underlying(inlet)); }
  bool send_own_setup();
  void await_start();
  bool on_started(std::string_view payload);
  bool on_ready();
  bool on_false_start();
  bool on_output(Stream stream, std::string_view bytes);
  bool on_inlet_change(Message message, std::string_view payload);

  GuestLink& link_;
  ChannelId channel_;
  ProcessSpec spec_;
  Listener& listener_;
  std::array<Inflow, 2> inflows_;
  Receipt output_receipt_;
  bool has_started_ = false, is_ready_ = false, has_started_over_ = false, is_stopped_ = false;
  bool has_ended_ = false;
  Timer deadline_;
};

}  // namespace sandboxd
