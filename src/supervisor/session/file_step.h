#pragma once

#include "contract/session_call.h"
#include "supervisor/session/step.h"

namespace sandboxd {

// One session.write, session.read or session.files, which the clerk carries out inside the cell.
class FileStep final : public Step {
 public:
  FileStep(Stage& stage, std::shared_ptr<Call> call, FileCall details)
      : Step(stage, std::move(call), details.is_write() ? Lane::write : Lane::read),
        details_(std::move(details)) {}

  // A write may take the session up to its limit on memory.
  [[nodiscard]] bool needs_turn() const override { return lane() == Lane::write; }
  void advance() override;
  void cancel(const std::string& /*why*/) override {
    if (lane() == Lane::read && !has_begun_) be_done();
  }
  void take_session_end(Status status, const std::string& cause) override;

 private:
  Result<> start_clerk();
  [[nodiscard]] bool would_fill_memory() const;
  void take_frame(wire::Frame kind, std::optional<std::string> payload);
  void lose_clerk();
  void fail_with(int error_number);
  void give_up(Refusal refusal);
  void record(Json facts);

  FileCall details_;
  bool is_sent_ = false, has_lost_clerk_ = false;
  std::uint64_t memory_kills_ = 0;
};

}  // namespace sandboxd
