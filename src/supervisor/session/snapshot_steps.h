#pragma once

#include "supervisor/run/cell_lease.h"
#include "supervisor/session/step.h"

// Both wait for the files that are being moved, and all later requests wait for them.
namespace sandboxd {

// One session.snapshot. Once it has begun, it is finished even if the session ends.
class SnapshotStep final : public Step {
 public:
  SnapshotStep(StepContext& context, std::shared_ptr<Call> call, CellLease& lease, SnapshotCall details)
      : Step(context, std::move(call), Lane::write), lease_(lease), details_(std::move(details)) {}

  [[nodiscard]] bool needs_turn() const override { return false; }
  void advance() override;
  void cancel(Ending /*ending*/) override {}
  void on_session_end(Ending ending) override;

 private:
  void finish(const Checked<std::string>& snapshot);

  CellLease& lease_;
  SnapshotCall details_;
};

// One session.restore.
class RestoreStep final : public Step {
 public:
  // Has the session's cell replaced, and tells the session of its new plan ahead of `done`.
  using Replace = std::function<Checked<>(Plan plan, CellLease::Replaced done)>;

  RestoreStep(StepContext& context, std::shared_ptr<Call> call, Plan plan, Replace replace)
      : Step(context, std::move(call), Lane::write), plan_(std::move(plan)), replace_(std::move(replace)) {}

  [[nodiscard]] bool needs_turn() const override { return true; }
  void advance() override;
  void cancel(Ending /*ending*/) override {}
  void on_session_end(Ending ending) override;

 private:
  void finish(const Checked<const Plan*>& restored);

  Plan plan_;
  Replace replace_;
};

}  // namespace sandboxd
