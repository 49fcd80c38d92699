#include "supervisor/session/snapshot_steps.h"

#include "base/codec/json.h"

namespace sandboxd {

void SnapshotStep::advance() {
  if (has_begun()) return;
  mark_begun();
  Checked<> begun = audited(context_.audit.catch_up());
  if (begun) begun = lease_.snapshot(details_, std::bind_front(&SnapshotStep::finish, this));
  if (!begun) finish(std::unexpected(begun.error()));
}

void SnapshotStep::on_session_end(Ending ending) {
  if (!has_begun()) finish(std::unexpected(refusal_at(ending)));
}

void SnapshotStep::finish(const Checked<std::string>& snapshot) {
  mark_done();
  if (snapshot) return call_->answer({{"snapshot", *snapshot}});
  Refusal refusal = snapshot.error();
  if (refusal.field == "/save_as") refusal.field.clear();
  call_->refuse(std::move(refusal));
}

void RestoreStep::advance() {
  if (has_begun()) return;
  mark_begun();
  Checked<> begun = audited(context_.audit.catch_up());
  if (begun) begun = replace_(std::move(plan_), std::bind_front(&RestoreStep::finish, this));
  if (!begun) finish(std::unexpected(begun.error()));
}

void RestoreStep::on_session_end(Ending ending) { finish(std::unexpected(refusal_at(ending))); }

void RestoreStep::finish(const Checked<const Plan*>& restored) {
  if (is_done()) return;
  mark_done();
  if (!restored) return call_->refuse(restored.error());
  const Json contract = (*restored)->contract(true);
  context_.audit.record(event("session.restore", {{"snapshot", contract["from"]}, {"contract", contract}}));
  call_->answer({{"id", context_.id}, {"state_kept", (*restored)->is_from_memory()}, {"contract", contract}});
}

}  // namespace sandboxd
