#pragma once

#include "supervisor/session/step.h"

namespace sandboxd {

// One session.connect. Once the server has accepted, it has the caller's socket, and passes bytes both ways
// as fast as each side takes them.
class ConnectionStep final : public Step, private CellProcess::Listener {
 public:
  ConnectionStep(StepContext& context, std::shared_ptr<Call> call, std::uint16_t port)
      : Step(context, std::move(call), Lane::connection), port_(port), timer_(context.loop) {}

  static Checked<> check_alone(const Call& call);

  [[nodiscard]] bool needs_turn() const override { return false; }
  void advance() override;
  void cancel(Ending ending) override;
  void on_session_end(Ending ending) override { cancel(std::move(ending)); }

 private:
  void on_start(Clock::time_point /*when*/, bool /*is_fresh*/) override {}
  void on_ready() override;
  void on_false_start() override {}
  void on_writable(CellProcess::Inlet /*inlet*/) override { send_to_server(); }
  bool on_output(Stream stream, std::string_view bytes) override;
  [[nodiscard]] std::size_t max_report_bytes(wire::Frame /*kind*/) const override { return 0; }
  void on_report(wire::Frame /*kind*/, std::optional<std::string> /*payload*/) override {}
  void on_end(ProcessEnd end) override;

  void read_from_caller();
  void send_to_server();
  void send_to_caller();
  void give_up(Refusal refusal);
  void finish();

  std::uint16_t port_;
  std::unique_ptr<CellProcess> server_;  // null once it has ended
  Watch caller_;
  Outflow for_server_, for_caller_;
  std::uint64_t sent_bytes_ = 0, received_bytes_ = 0;
  bool is_input_over_ = false;
  Timer timer_;
};

}  // namespace sandboxd
