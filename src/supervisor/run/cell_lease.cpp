#include "supervisor/run/cell_lease.h"

#include "base/codec/text.h"
#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

using namespace std::chrono_literals;

constexpr auto kMaxClaim = 6min;       // more than a template may take to start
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
  if (cell_) cell_->keep_until_gone(std::move(grant_.memory));
}

void CellLease::claim() {
  cell_ = order_.pool->take(*order_.plan);
  const auto tell_killed = [this] {
    if (on_killed_ && run_ && run_->first_cause()) on_killed_(*run_->first_cause());
  };
  cell_->prepare({[this] { run(); }, [this](Ending ending) { on_cell_lost(std::move(ending)); }, tell_killed,
                  events_.audit});
  if (state_ != State::claiming) return;
  timer_.after(kMaxClaim,
               [this] { stop(Ending::fault(Cause::setup_failed, "no cell became ready in time")); });
}

// A job that has not begun can have another cell. What struck this one may have struck the spares too, so it
// waits for word of that.
bool CellLease::claim_again() {
  constexpr std::array kPauses{5ms, 25ms, 125ms};
  if (state_ > State::running || retries_ == kPauses.size()) return false;
  // What was uploaded went with the cell.
  if (run_ && (run_->has_started() || run_->is_stopped() || order_.plan->job.uploads_files())) return false;
  disk_share_.reset();
  gauge_.reset();
  run_.reset();
  cell_.reset();
  state_ = State::claiming;
  timer_.after(kPauses.at(retries_++), [this] { claim(); });
  return true;
}

void CellLease::on_cell_lost(Ending ending) {
  const bool is_passing = ending.status == Status::sandbox_error && !ending.refusal;
  if (!is_passing || !claim_again()) stop(std::move(ending));
}

void CellLease::run() {
  if (state_ != State::claiming) return;
  state_ = State::running;
  timer_.cancel();
  claim_time_ = Clock::now() - admitted_at_;
  run_.emplace(loop_, order_.caller, *cell_, ProcessOrder{ProcessOrder::Kind::first, order_.plan},
               Run::Events{.started = events_.started,
                           .ready = events_.ready,
                           .wants_upload = events_.wants_upload,
                           .output = events_.output,
                           .ended = [this](Outcome outcome) { on_run_ended(std::move(outcome)); }});
  if (grant_.cpus) gauge_.emplace(loop_, *cell_, *grant_.cpus);
  if (order_.plan->environment) {
    disk_share_ = order_.disks->join(
        {[this] { return cell_->disk_use(); }, [this](Ending why) { stop(std::move(why)); }});
  }
}

Checked<> CellLease::write(UploadPiece piece) {
  return run_ ? run_->write(std::move(piece)) : has_no_cell_yet();
}

void CellLease::stop(Ending ending) {
  stop_gently(std::move(ending));
  if (state_ == State::running) cell_->kill();
}

void CellLease::stop_gently(Ending ending) {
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
  outcome_ = std::move(outcome);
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
      order_.caller, [receiver] { receiver->discard(); }, [this] { save(); });
}

void CellLease::save() {
  const bool has_no_room = outcome_.ending.cause == Cause::host_out_of_disk;
  if (order_.plan->job.save_as.empty() || !outcome_.has_started || has_no_room) return end();
  state_ = State::saving;
  timer_.cancel();
  gauge_.reset();
  if (grant_.cpus) grant_.cpus->use(0);
  const std::string id = Snapshots::new_id(*order_.plan);
  cell_->save(id, [this, id](const Result<>& saved) {
    if (!saved) return on_saved(id, refuse(Cause::storage_failed, saved.error().message));
    order_.keep_snapshot(id, [this, id](const Checked<>& kept) { on_saved(id, kept); });
  });
}

void CellLease::on_saved(const std::string& id, const Checked<>& kept) {
  if (kept) {
    outcome_.snapshot = id;
  } else {
    outcome_.unsaved = "its files were not saved: " + kept.error().message;
    // A job must not be able to hide its own failure.
    if (outcome_.ending.status == Status::ok) {
      outcome_.ending = Ending::fault(kept.error().cause, outcome_.unsaved);
    }
  }
  end();
}

void CellLease::end() {
  state_ = State::ended;
  timer_.cancel();
  const Ending& ending = outcome_.ending;
  if (ending.status == Status::sandbox_error && !ending.refusal) {
    log::warning("a job met a fault: " + printable(ending.detail));
  }
  std::exchange(events_.ended, nullptr)(std::move(outcome_));
}

}  // namespace sandboxd
