// How a session's lease gives up its cell for one that starts from a snapshot.

#include "supervisor/run/cell_lease.h"

namespace sandboxd {

// The old cell stays until the new one takes requests, unless it has volumes, which only one cell can have.
Checked<> CellLease::replace(Plan plan, Replaced done) {
  const Storage& storage = order_.storage;
  TRY(storage.disks.check_room());
  plan.classification = std::max(plan.classification, order_.plan->classification);
  TRY(storage.volumes.open(storage.owner, storage.job, plan));
  Replacement& next = replacement_.emplace(std::make_shared<const Plan>(std::move(plan)), std::move(done));
  if (!next.plan->volume_ids.empty()) {
    commit_replacement();
    return {};
  }
  timer_.after(kMaxClaim, [this] {
    give_up_replacement({Cause::setup_failed, "no cell became ready in time"});
  });
  next.cell = order_.pool->take(*next.plan);
  next.saver = std::make_unique<Saver>(storage, *next.plan, *next.cell);
  order_.pool->refill_soon();
  prepare(*next.cell);
  return {};
}

void CellLease::commit_replacement() {
  if (!replacement_ || !run_ || run_->is_stopped() || state_ != State::running) return;
  timer_.cancel();
  replacement_->is_committed = true;
  if (replacement_->saver) replacement_->saver->promise();
  run_->stop(Ending::cancelled(Cause::session_restored, "because its session was restored"));
  cell_->kill();
}

void CellLease::give_up_replacement(const Refusal& why) {
  if (!replacement_) return;
  replacement_->run.reset();
  replacement_->saver.reset();
  if (replacement_->cell) keep_until_gone(*replacement_->cell);
  replacement_->cell.reset();
  if (replacement_->is_committed) return;  // another is claimed
  const Replaced done = std::move(replacement_->done);
  replacement_.reset();
  done(std::unexpected(why));
}

// With no new cell at hand, one may never come, so the old one is saved as if the session had ended.
void CellLease::retire_cell(const Outcome& outcome) {
  earlier_.add_use(outcome);
  if (order_.plan->job.save_as.empty() || (replacement_ && replacement_->run)) return swap_cells();
  state_ = State::saving;
  saver_->save([this](const Checked<std::string>& id) {
    earlier_.snapshot = id.value_or("");
    swap_cells();
  });
}

void CellLease::swap_cells() {
  drop_cell();
  if (!replacement_) return;
  restored_plan_ = replacement_->plan;
  order_.plan = restored_plan_.get();
  retries_ = 0;
  cell_ = std::move(replacement_->cell);
  saver_ = std::move(replacement_->saver);
  run_ = std::move(replacement_->run);
  if (!run_) return claim();
  state_ = State::running;
  follow_use();
  finish_replacement();
}

// Between two cells there are no files to save, so the second is waited for.
bool CellLease::defer_stop(const Ending& ending) {
  if (!replacement_ || !replacement_->is_committed) return false;
  if (!replacement_->later_stop) replacement_->later_stop = ending;
  return true;
}

void CellLease::finish_replacement() {
  if (!replacement_) return;
  const Replacement finished = std::move(*replacement_);
  replacement_.reset();
  finished.done(order_.plan);
  if (finished.later_stop) timer_.after({}, [this, why = *finished.later_stop] { stop(why); });
}

}  // namespace sandboxd
