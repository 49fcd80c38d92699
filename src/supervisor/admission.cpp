#include "supervisor/admission.h"

#include <cmath>

#include "codec/json.h"
#include "codec/text.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

constexpr std::size_t kMostQueued = 200'000;
constexpr std::uint64_t kMostQueuedBytesEach = 1024 * kMiB;

std::shared_ptr<void> on_release(auto release) {
  return {nullptr, [release = std::move(release)](void*) { release(); }};
}

}  // namespace

void Admission::set_budget(Budget budget) {
  budget_millicpus_ = static_cast<std::uint64_t>(std::llround(budget.cpus * 1000));
  budget_memory_mib_ = budget.memory_mib;
  admit_soon();
}

// A job that wants more than the whole budget runs alone.
bool Admission::fits(const Demand& demand) const {
  return (millicpus_ == 0 || millicpus_ + demand.millicpus <= budget_millicpus_) &&
         (memory_mib_ == 0 || memory_mib_ + demand.memory_mib <= budget_memory_mib_);
}

Checked<> Admission::check_room(const Demand& demand) const {
  static const Account kNoAccount;
  static const Lane kNoLane;
  const Account& account = accounts_.contains(demand.caller) ? accounts_.at(demand.caller) : kNoAccount;
  const Lane& lane = account.lanes.contains(demand.policy) ? account.lanes.at(demand.policy) : kNoLane;
  if (queued_ == 0 && lane.running < demand.most_running && fits(demand)) return {};
  if (lane.waiting.size() >= demand.most_queued) {
    return refuse(Reason::busy,
                  "policy " + in_quotes(demand.policy) + " lets " + std::to_string(demand.most_queued) +
                      " jobs of one caller wait, and that many do; try again when some have ended");
  }
  if (account.queued_bytes + demand.queued_bytes > kMostQueuedBytesEach) {
    return refuse(Reason::busy, "this caller's waiting jobs hold 1 GiB; try again when some have ended");
  }
  if (queued_ >= kMostQueued) {
    return refuse(Reason::busy, "the daemon's queue is full; try again when some jobs have ended");
  }
  return {};
}

void Admission::enqueue(std::uint64_t ticket, const Demand& demand, std::function<void(Grant)> start) {
  Account& account = accounts_[demand.caller];
  account.queued_bytes += demand.queued_bytes;
  account.lanes[demand.policy].waiting[ticket] = {demand, std::move(start)};
  ++queued_;
  admit();
}

void Admission::withdraw(std::uint64_t ticket, const Demand& demand) {
  Account& account = accounts_[demand.caller];
  if (account.lanes[demand.policy].waiting.erase(ticket) == 0) return;
  account.queued_bytes -= demand.queued_bytes;
  --queued_;
  admit_soon();
}

Admission::Lane* Admission::next_lane() {
  Lane* best = nullptr;
  std::tuple<std::uint64_t, std::uint64_t, std::uint64_t> best_rank;
  for (auto& [caller, account] : accounts_) {
    for (auto& [policy, lane] : account.lanes) {
      if (lane.waiting.empty() || lane.running >= lane.waiting.begin()->second.demand.most_running) continue;
      const std::tuple rank{account.millicpus, account.last_turn, lane.waiting.begin()->first};
      if (best != nullptr && rank >= best_rank) continue;
      best = &lane;
      best_rank = rank;
    }
  }
  return best;
}

Grant Admission::grant(const Demand& demand) {
  Account* account = &accounts_[demand.caller];
  Lane* lane = &account->lanes[demand.policy];
  account->queued_bytes -= demand.queued_bytes;
  account->last_turn = ++turns_;
  account->millicpus += demand.millicpus;
  millicpus_ += demand.millicpus;
  memory_mib_ += demand.memory_mib;
  ++lane->running;
  ++running_;
  --queued_;
  return {on_release([this, account, lane, millicpus = demand.millicpus] {
            account->millicpus -= millicpus;
            millicpus_ -= millicpus;
            --lane->running;
            --running_;
            admit_soon();
          }),
          on_release([this, memory_mib = demand.memory_mib] {
            memory_mib_ -= memory_mib;
            admit_soon();
          })};
}

void Admission::admit() {
  for (Lane* lane = nullptr; (lane = next_lane()) != nullptr && fits(lane->waiting.begin()->second.demand);) {
    const Waiting next = std::move(lane->waiting.extract(lane->waiting.begin()).mapped());
    next.start(grant(next.demand));
  }
}

void Admission::admit_soon() {
  if (queued_ > 0) loop_.post([this] { admit(); });
}

Json Admission::stats() const {
  return {{"queued", queued_},
          {"running", running_},
          {"cpus", json_number(static_cast<double>(millicpus_) / 1000)},
          {"memory_mib", memory_mib_}};
}

}  // namespace sandboxd
