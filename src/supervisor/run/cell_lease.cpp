#include "supervisor/run/cell_lease.h"

#include "base/codec/text.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "contract/verdict.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

constexpr auto kCollectionGrace = 2s;  // after a cancellation

}  // namespace

CellLease::CellLease(EventLoop& loop, Order order, Grant grant, Events events,
                     std::function<void(const Ending&)> on_killed)
    : loop_(loop),
      order_(std::move(order)),
      grant_(std::move(grant)),
      events_(std::move(events)),
      on_killed_(std::move(on_killed)),
      outcome_{.started_fresh = order_.plan->starts_fresh()},
      timer_(loop) {
  claim();
}

CellLease::~CellLease() {
  if (cell_) keep_until_gone(*cell_, std::move(grant_.memory));
  if (replacement_ && replacement_->cell) keep_until_gone(*replacement_->cell);
}

void CellLease::keep_until_gone(Cell& cell, Reservation memory) const {
  cell.keep_until_gone(Reservation([memory = std::move(memory), devices = devices_] {}));
}

// A cell's events say what they do by whether it is the lease's own by then, or is yet to replace that.
void CellLease::prepare(Cell& cell) {
  const auto on_ready = [this, &cell] {
    if (&cell == cell_.get()) return run();
    if (replacement_ && !replacement_->run) replacement_->run = start_first(cell, *replacement_->plan);
  };
  const auto on_lost = [this, &cell](Ending ending) {
    if (&cell == cell_.get()) return on_cell_lost(std::move(ending));
    give_up_replacement(ending.refusal.value_or(Refusal{ending.cause, ending.detail}));
  };
  const auto tell_killed = [this, &cell] {
    if (&cell == cell_.get() && on_killed_ && run_ && run_->first_cause()) on_killed_(*run_->first_cause());
  };
  cell.prepare({on_ready, on_lost, tell_killed, events_.audit, events_.install});
}

std::unique_ptr<Run> CellLease::start_first(Cell& cell, const Plan& plan) {
  const auto on_start = [this, &cell](bool is_fresh) {
    if (&cell == cell_.get()) on_started(is_fresh);
  };
  const auto on_end = [this, &cell, &plan](Outcome outcome) {
    if (&cell == cell_.get()) return on_run_ended(std::move(outcome));
    give_up_replacement(
        outcome.ending.refusal.value_or(Refusal{outcome.ending.cause, verdict(plan, outcome)}));
  };
  return std::make_unique<Run>(
      loop_, order_.caller.worker_key(), cell, ProcessOrder{ProcessOrder::Kind::first, &plan},
      Run::Events{.started = on_start,
                  .ready = [this, &cell] { &cell == cell_.get() ? on_ready() : commit_replacement(); },
                  .wants_upload = events_.wants_upload,
                  .output = events_.output,
                  .ended = on_end});
}

void CellLease::claim() {
  cell_ = order_.pool->take(*order_.plan);
  saver_ = std::make_unique<Saver>(order_.storage, *order_.plan, *cell_);
  prepare(*cell_);
  if (state_ != State::claiming) return;
  timer_.after(kMaxClaim,
               [this] { halt(Ending::fault(Cause::setup_failed, "no cell became ready in time")); });
}

// A job that has not begun can have another cell. What struck this one may have struck the spares too, so it
// waits for word of that.
bool CellLease::claim_again() {
  constexpr std::array kPauses{5ms, 25ms, 125ms};
  if (state_ > State::running || retries_ == kPauses.size()) return false;
  // What was uploaded went with the cell.
  if (run_ && (run_->has_started() || run_->is_stopped() || order_.plan->job.uploads_files())) return false;
  drop_cell();
  timer_.after(kPauses.at(retries_++), [this] { claim(); });
  return true;
}

LiveUse CellLease::live_use() const {
  if (!has_started() || !cell_) return {earlier_.usage.cpu};
  return {earlier_.usage.cpu + cell_->cpu_time(), cell_->memory_bytes(), cell_->disk_use().bytes};
}

void CellLease::drop_cell() {
  disk_share_.reset();
  gauge_.reset();
  run_.reset();
  saver_.reset();
  if (cell_) keep_until_gone(*cell_);
  cell_.reset();
  state_ = State::claiming;
}

void CellLease::on_cell_lost(Ending ending) {
  const bool is_passing = ending.status == Status::sandbox_error && !ending.refusal;
  if (!is_passing || !claim_again()) halt(std::move(ending));
}

void CellLease::run() {
  if (state_ != State::claiming) return;
  state_ = State::running;
  timer_.cancel();
  claim_time_ = Clock::now() - admitted_at_;
  run_ = start_first(*cell_, *order_.plan);
  follow_use();
}

void CellLease::follow_use() {
  if (grant_.cpus) gauge_.emplace(loop_, *cell_, *grant_.cpus);
  if (!order_.plan->environment && order_.plan->volume_ids.empty()) return;
  const auto use_of_disk = [this] {
    DiskUse use = order_.plan->environment ? cell_->disk_use() : DiskUse{};
    use.bytes += order_.storage.volumes.growth(order_.plan->volume_ids);
    return use;
  };
  disk_share_ = order_.storage.disks.join({use_of_disk, [this](Ending why) { stop(std::move(why)); }});
}

void CellLease::on_started(bool is_fresh) {
  saver_->promise();
  if (!restored_plan_ && events_.started) events_.started(is_fresh);
}

void CellLease::on_ready() {
  if (restored_plan_) return finish_replacement();
  if (events_.ready) events_.ready();
}

Checked<> CellLease::snapshot(const SnapshotCall& call, Saver::Done done) {
  TRY(saver_->snapshot(call, [this, done = std::move(done)](Checked<std::string> id) {
    is_taking_snapshot_ = false;
    done(std::move(id));
    if (state_ == State::saving) save();
  }));
  is_taking_snapshot_ = true;
  return {};
}

Checked<> CellLease::write(UploadPiece piece) {
  return run_ ? run_->write(std::move(piece)) : has_no_cell_yet();
}

void CellLease::stop(Ending ending) {
  if (!defer_stop(ending)) halt(std::move(ending));
}

void CellLease::stop_gently(Ending ending) {
  if (!defer_stop(ending)) halt_gently(std::move(ending));
}

void CellLease::halt(Ending ending) {
  halt_gently(std::move(ending));
  if (state_ == State::running) cell_->kill();
}

void CellLease::halt_gently(Ending ending) {
  if (state_ == State::claiming) {
    state_ = State::ended;
    outcome_.ending = std::move(ending);
    outcome_.note_limit_of_ending();
    timer_.after({}, [this] { end(); });
  } else if (state_ == State::running && run_) {
    run_->stop(std::move(ending));
  } else if (state_ == State::collecting && ending.status == Status::cancelled && !if_not_collected_) {
    if_not_collected_ = std::move(ending);
    timer_.after(kCollectionGrace, [this] { cell_->kill(); });
  }
}

void CellLease::on_run_ended(Outcome outcome) {
  const bool is_fault = outcome.ending.status == Status::sandbox_error;
  if (is_fault && outcome.ending.cause == Cause::cell_lost && claim_again()) return;
  if (outcome.ending.cause == Cause::session_restored) return retire_cell(outcome);
  outcome_ = std::move(outcome);
  if (replacement_ && !replacement_->is_committed) {
    give_up_replacement({Cause::session_ended, "the session ended before it was restored", "/id"});
  }
  if (outcome_.has_started) outcome_.usage.start += claim_time_;
  if (order_.plan->job.outputs.empty() || !outcome_.has_started || is_fault) return save();
  collect();
}

void CellLease::collect() {
  state_ = State::collecting;
  // The cell's figures leave out the work of collecting.
  gauge_.reset();
  if (grant_.cpus) grant_.cpus->use(1000);
  const Plan& plan = *order_.plan;
  std::uint64_t limit_bytes = plan.limits.whole(Limit::artifacts_mib) * kMiB;
  for (const Bundle& display : outcome_.displays) limit_bytes -= display.parts.size();

  const auto receiver = std::make_shared<ArtifactReceiver>(order_.artifact_place(), limit_bytes);
  cell_->collect({plan.job.outputs, limit_bytes, std::bind_front(&ArtifactReceiver::take, receiver)},
                 [this, receiver](const Result<>& received) {
                   received ? keep(receiver->take_collected())
                            : give_up_collecting(receiver, received.error());
                 });
}

void CellLease::keep(Collected collected) {
  outcome_.artifacts = std::move(collected.artifacts);
  std::ranges::move(collected.skipped, std::back_inserter(outcome_.skipped));
  if (collected.is_over_limit) outcome_.limits_hit.insert(Limit::artifacts_mib);
  save();
}

void CellLease::give_up_collecting(const std::shared_ptr<ArtifactReceiver>& receiver, const Error& error) {
  state_ = State::ended;
  const Cause cause = error.code == EDQUOT ? Cause::store_full : Cause::collection_failed;
  outcome_.ending = if_not_collected_.value_or(Ending::fault(cause, "collect the outputs: " + error.message));
  loop_.offload(
      order_.caller.worker_key(), [receiver] { receiver->discard(); }, [this] { save(); });
}

void CellLease::save() {
  state_ = State::saving;
  timer_.cancel();
  if (is_taking_snapshot_) return;
  const bool has_no_room = outcome_.ending.cause == Cause::host_out_of_disk;
  if (order_.plan->job.save_as.empty() || !outcome_.has_started || has_no_room) return end();
  gauge_.reset();
  if (grant_.cpus) grant_.cpus->use(0);
  saver_->save(std::bind_front(&CellLease::on_saved, this));
}

void CellLease::on_saved(const Checked<std::string>& id) {
  if (id) {
    outcome_.snapshot = *id;
  } else {
    outcome_.unsaved = "its files were not saved: " + id.error().message;
    // A job must not be able to hide its own failure.
    if (outcome_.ending.status == Status::ok) {
      outcome_.ending = Ending::fault(id.error().cause, outcome_.unsaved);
    }
  }
  end();
}

void CellLease::end() {
  state_ = State::ended;
  timer_.cancel();
  const Ending& ending = outcome_.ending;
  if (replacement_) {
    if (outcome_.snapshot.empty()) outcome_.snapshot = earlier_.snapshot;
    if (on_killed_) on_killed_(ending);  // there may have been no cell to kill
  }
  outcome_.add_use(earlier_);
  if (ending.status == Status::sandbox_error && !ending.refusal) {
    // A guest in which code has run could put anything into its words.
    const bool has_run = outcome_.has_started || order_.plan->is_from_memory();
    const bool is_guests_word = order_.plan->policy->rules.isolation != Isolation::namespaces && has_run;
    log::warning("a job met a fault: " + printable(is_guests_word ? name_of(ending.cause) : ending.detail));
  }
  std::exchange(events_.ended, nullptr)(std::move(outcome_));
}

}  // namespace sandboxd
