#include "supervisor/queue/admission.h"

#include <cmath>
#include <ranges>
#include <span>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

using Kind = Demand::Kind;

constexpr std::size_t kMaxQueued = 200'000;
constexpr std::uint64_t kMaxHeldBytesEach = 1024 * kMiB;
constexpr std::size_t kMaxPassedOver = 64;  // so that a long queue is not walked at each step
constexpr std::uint64_t kMibToOpenSession = 32;

std::unexpected<Refusal> too_many_bytes() {
  return refuse(Cause::per_caller, "this caller's waiting jobs hold 1 GiB; try again when some have ended");
}

Json as_cpus(std::uint64_t millicpus) { return json_number(static_cast<double>(millicpus) / 1000); }

}  // namespace

class Admission::Share final : public CpuShare {
 public:
  Share(Admission& admission, const Demand& demand)
      : admission_(admission),
        account_(admission.accounts_[demand.caller]),
        lane_(admission.counts_as_running(demand) ? &account_.lanes[demand.policy] : nullptr),
        is_job_(demand.kind == Kind::job),
        limit_(demand.millicpus) {
    if (lane_ != nullptr) ++lane_->running;
    if (is_job_) account_.limits_millicpus += limit_;
    ++admission_.running_;
    hold(limit_);
  }
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() override {
    if (lane_ != nullptr) --lane_->running;
    if (is_job_) account_.limits_millicpus -= limit_;
    --admission_.running_;
    hold(0);
    admission_.admit_soon();
  }

  void use(std::uint64_t millicpus) override {
    const std::uint64_t before = held_;
    hold(admission_.is_strict_ ? limit_ : std::min(millicpus, limit_));
    if (held_ < before) admission_.admit_soon();
  }
  [[nodiscard]] std::uint64_t limit() const override { return limit_; }
  [[nodiscard]] bool is_wanted() const override { return admission_.queued_ > 0; }

 private:
  void hold(std::uint64_t millicpus) {
    account_.millicpus += millicpus - held_;
    admission_.millicpus_ += millicpus - held_;
    OpenSessions& sessions = admission_.sessions_;
    if (millicpus == 0) {
      computing_.reset();
    } else if (held_ == 0) {
      computing_ = is_job_ ? sessions.count_computing_job() : sessions.count_foreground_work();
    }
    held_ = millicpus;
  }

  Admission& admission_;
  Account& account_;
  Lane* lane_;  // if it counts there
  bool is_job_;
  std::uint64_t limit_, held_ = 0;
  Reservation computing_;
};

Admission::Admission(EventLoop& loop, SessionGroup& sessions)
    : loop_(loop), sessions_(loop, sessions, [this] { admit_soon(); }) {}

void Admission::set_budget(Budget budget) {
  budget_millicpus_ = static_cast<std::uint64_t>(std::llround(budget.cpus * 1000));
  budget_memory_mib_ = budget.memory_mib;
  is_strict_ = budget.is_strict;
  give_sessions_room();
  admit_soon();
}

void Admission::set_paused(bool is_paused) {
  is_paused_ = is_paused;
  admit_soon();
}

// What fits

const Admission::Account& Admission::account_of(const CallerId& caller) const {
  static const Account kNoAccount;
  const auto found = accounts_.find(caller);
  return found != accounts_.end() ? found->second : kNoAccount;
}

const Admission::Lane& Admission::lane_of(const Demand& demand) const {
  static const Lane kNoLane;
  const auto& lanes = account_of(demand.caller).lanes;
  const auto found = lanes.find(demand.policy);
  return found != lanes.end() ? found->second : kNoLane;
}

bool Admission::counts_as_running(const Demand& demand) const {
  return demand.kind == Kind::job || demand.limits_running_calls || is_strict_;
}

bool Admission::fits_lane(const Demand& demand) const {
  return !counts_as_running(demand) || lane_of(demand).running < demand.max_running;
}

bool Admission::has_volumes_free(const Demand& demand) const {
  return std::ranges::none_of(demand.volumes, std::bind_front(&Admission::is_held, this));
}

// Of those that wait for nothing else which could take long.
const GpuDemand* Admission::oldest_gpu_demand() const {
  const Queued* oldest = nullptr;
  for (const Account& account : std::views::values(accounts_)) {
    for (const Lane& lane : std::views::values(account.lanes)) {
      for (const Line& line : std::span(lane.lines).subspan(Lane::kFirstWithGpus)) {
        if (line.empty() || (oldest != nullptr && oldest->first < line.begin()->first)) continue;
        const Demand& demand = line.begin()->second.demand;
        if (fits_lane(demand) && has_volumes_free(demand) && fits_beside_sessions(demand)) {
          oldest = &*line.begin();
        }
      }
    }
  }
  return oldest != nullptr ? &oldest->second.demand.gpus : nullptr;
}

bool Admission::fits_gpus(const Demand& demand) const {
  return demand.gpus.count == 0 || gpus_.fits(demand.gpus, oldest_gpu_demand());
}

// What wants more than the whole budget starts when no CPU is in use.
bool Admission::fits_cpus(const Demand& demand) const {
  if (millicpus_ == 0 || millicpus_ + demand.millicpus <= budget_millicpus_) return true;
  if (is_strict_) return false;
  // Any call may be the one that frees memory.
  const bool may_free_memory = demand.kind == Kind::call && are_sessions_near_cap();
  return may_free_memory || account_of(demand.caller).millicpus == 0;
}

std::uint64_t Admission::room_beside(std::uint64_t memory_mib) const {
  return budget_memory_mib_ - std::min(memory_mib, budget_memory_mib_);
}

bool Admission::has_room_for_session(std::uint64_t room_mib) const {
  return room_mib >= kMibToOpenSession && sessions_.fit_in(room_mib - kMibToOpenSession);
}

bool Admission::are_sessions_near_cap() const { return !has_room_for_session(room_beside(for_jobs_mib_)); }

bool Admission::fits_memory(const Demand& demand) const {
  if (is_strict_) {
    return reserved_mib() == 0 || demand.memory_mib == 0 ||
           reserved_mib() + demand.memory_mib <= budget_memory_mib_;
  }
  if (demand.kind == Kind::call) return true;
  if (for_jobs_mib_ == 0) return fits_beside_sessions(demand);
  const std::uint64_t spare_mib = budget_memory_mib_ / 8;
  if (demand.kind == Kind::session) {
    const std::uint64_t room_mib = room_beside(for_jobs_mib_);
    return has_room_for_session(room_mib) && room_mib >= std::min(spare_mib, demand.memory_mib);
  }
  // Some is left for sessions to grow into and, where a caller's jobs mostly wait, for another caller's
  // first.
  const std::uint64_t own_millicpus = account_of(demand.caller).limits_millicpus;
  const bool leaves_some =
      own_millicpus > 0 && (!sessions_.empty() || own_millicpus + demand.millicpus > budget_millicpus_);
  const std::uint64_t needed_mib = for_jobs_mib_ + demand.memory_mib + (leaves_some ? spare_mib : 0);
  return needed_mib <= budget_memory_mib_ && sessions_.fit_in(room_beside(needed_mib));
}

// Whether it would fit if no job were running.
bool Admission::fits_beside_sessions(const Demand& demand) const {
  if (is_strict_) {
    return for_idle_sessions_mib_ == 0 || demand.memory_mib == 0 ||
           for_idle_sessions_mib_ + demand.memory_mib <= budget_memory_mib_;
  }
  if (demand.kind == Kind::call || sessions_.empty()) return true;
  return demand.kind == Kind::job ? sessions_.fit_in(room_beside(demand.memory_mib))
                                  : has_room_for_session(budget_memory_mib_);
}

Checked<> Admission::check_beside_sessions(const Demand& demand) const {
  if (!is_strict_ || fits_beside_sessions(demand)) return {};
  return refuse(Cause::sessions_hold_memory, "open sessions hold " + std::to_string(for_idle_sessions_mib_) +
                                                 " of this host's " + std::to_string(budget_memory_mib_) +
                                                 " MiB of memory, and this needs " +
                                                 std::to_string(demand.memory_mib) + " more; close some");
}

Checked<> Admission::check_room(const Demand& demand) const {
  const bool fits = fits_lane(demand) && fits_cpus(demand) && fits_memory(demand) &&
                    has_volumes_free(demand) && fits_gpus(demand);
  if (queued_ == 0 && fits) return {};
  std::size_t waiting = 0;
  for (const Line& line : lane_of(demand).lines) waiting += line.size();
  if (waiting >= demand.max_queued) {
    return refuse(Cause::per_caller,
                  "policy " + in_quotes(demand.policy) + " lets " + std::to_string(demand.max_queued) +
                      " jobs of one caller wait, and that many do; try again when some have ended");
  }
  if (account_of(demand.caller).held_bytes + demand.queued_bytes > kMaxHeldBytesEach) return too_many_bytes();
  if (queued_ >= kMaxQueued) {
    return refuse(Cause::queue_full, "the daemon's queue is full; try again when some jobs have ended");
  }
  return {};
}

// What is held outside the queue

Reservation Admission::reserve_memory(std::uint64_t memory_mib, std::uint64_t* part) {
  *part += memory_mib;
  give_sessions_room();
  return Reservation([this, memory_mib, part] {
    *part -= memory_mib;
    give_sessions_room();
    admit_soon();
  });
}

// A strict budget has promised sessions all of the room, so their cap must leave that much usable.
void Admission::give_sessions_room() {
  const std::uint64_t room_mib = room_beside(for_jobs_mib_);
  sessions_.set_room(is_strict_ ? room_mib + (room_mib / 8) : room_mib);
}

Reservation Admission::hold_for_session(std::uint64_t memory_mib) {
  return reserve_memory(memory_mib, &for_idle_sessions_mib_);
}

Reservation Admission::hold_volumes(const std::vector<std::string>& volumes) {
  if (volumes.empty()) return {};
  held_volumes_.insert(volumes.begin(), volumes.end());
  return Reservation([this, volumes] {
    for (const std::string& volume : volumes) held_volumes_.erase(volume);
    admit_soon();
  });
}

Reservation Admission::count_background(const CallerId& caller, std::uint64_t millicpus) {
  Account* account = &accounts_[caller];
  account->background_millicpus += millicpus;
  background_millicpus_ += millicpus;
  return Reservation([this, account, millicpus] {
    account->background_millicpus -= millicpus;
    background_millicpus_ -= millicpus;
  });
}

Checked<Reservation> Admission::hold_bytes(const CallerId& caller, std::uint64_t bytes) {
  Account* account = &accounts_[caller];
  if (account->held_bytes + bytes > kMaxHeldBytesEach) return too_many_bytes();
  account->held_bytes += bytes;
  return Reservation([account, bytes] { account->held_bytes -= bytes; });
}

Reservation Admission::keep_bytes(const CallerId& caller, std::uint64_t bytes) {
  Account* account = &accounts_[caller];
  account->held_bytes += bytes;
  account->kept_bytes += bytes;
  return Reservation([account, bytes] {
    account->held_bytes -= bytes;
    account->kept_bytes -= bytes;
  });
}

// The queue

void Admission::enqueue(std::uint64_t ticket, const Demand& demand, std::function<void(Grant)> start) {
  Account& account = accounts_[demand.caller];
  account.held_bytes += demand.queued_bytes;
  account.lanes[demand.policy].line_of(demand)[ticket] = {demand, std::move(start)};
  ++queued_;
  admit();
}

void Admission::withdraw(std::uint64_t ticket, const Demand& demand) {
  Account& account = accounts_[demand.caller];
  if (account.lanes[demand.policy].line_of(demand).erase(ticket) == 0) return;
  account.held_bytes -= demand.queued_bytes;
  --queued_;
  admit_soon();
}

const Admission::Queued* Admission::next_in_turn(bool only_calls) const {
  const Queued* best = nullptr;
  std::tuple<bool, std::uint64_t, std::uint64_t, std::uint64_t> best_rank;
  const GpuDemand* oldest = oldest_gpu_demand();
  const auto must_be_passed = [this, oldest](const Demand& demand) {
    return !fits_beside_sessions(demand) || !has_volumes_free(demand) || !gpus_.fits(demand.gpus, oldest);
  };
  const auto consider = [&](const Account& account, const Line& line) {
    auto first = line.begin();
    for (std::size_t passed = 0; first != line.end() && must_be_passed(first->second.demand); ++first) {
      if (++passed == kMaxPassedOver) return;
    }
    if (first == line.end() || !fits_lane(first->second.demand)) return;
    const std::tuple rank{account.millicpus > 0, account.millicpus + account.background_millicpus,
                          account.last_turn, first->first};
    if (best != nullptr && rank >= best_rank) return;
    best = &*first;
    best_rank = rank;
  };
  for (const auto& [caller, account] : accounts_) {
    for (const auto& [policy, lane] : account.lanes) {
      for (const Line& line : lane.lines) {
        if (!only_calls || &line == &lane.lines.at(std::to_underlying(Kind::call))) consider(account, line);
      }
    }
  }
  return best;
}

// A call takes no memory from the one who is next, so it may go ahead while that is short.
const Admission::Queued* Admission::next_to_start() const {
  const auto fits = [this](const Queued* queued) {
    return queued != nullptr && fits_cpus(queued->second.demand) && fits_memory(queued->second.demand);
  };
  const Queued* next = next_in_turn(false);
  if (next == nullptr || fits(next)) return next;
  if (is_strict_) return nullptr;
  const Queued* call = next_in_turn(true);
  const bool is_memory_short = !fits_memory(next->second.demand) || are_sessions_near_cap();
  return is_memory_short && fits(call) ? call : nullptr;
}

const char* Admission::waiting_for(const Demand& demand) const {
  if (is_paused_) return "admission_paused";
  if (audit_retry_.pending()) return "audit_log";
  if (!has_volumes_free(demand)) return "volume";
  if (!fits_gpus(demand)) return "gpu";
  if (!fits_lane(demand)) return "per_caller";
  const Queued* next = fits_memory(demand) ? next_in_turn(false) : nullptr;
  return next != nullptr && fits_memory(next->second.demand) ? "cpu" : "memory";
}

Grant Admission::grant(const Demand& demand, const std::vector<std::size_t>& gpus) {
  Account& account = accounts_[demand.caller];
  account.held_bytes -= demand.queued_bytes;
  account.last_turn = ++turns_;
  --queued_;
  Grant grant{
      .cpus = std::make_unique<Share>(*this, demand), .devices = hold_volumes(demand.volumes), .gpus = gpus};
  if (!gpus.empty()) {
    grant.devices = Reservation(
        [this, volumes = std::move(grant.devices), held = gpus_.hold(demand.gpus, gpus)] { admit_soon(); });
  }
  if (demand.kind == Kind::job) {
    grant.memory = reserve_memory(demand.memory_mib, &for_jobs_mib_);
  } else if (is_strict_) {
    grant.memory = reserve_memory(demand.memory_mib, &for_turns_mib_);
  }
  return grant;
}

void Admission::admit() {
  bool has_measured = sessions_.empty();
  while (const Queued* next = is_paused_ ? nullptr : next_to_start()) {
    const Demand& demand = next->second.demand;
    if (demand.kind != Kind::call && !is_audited_()) {
      return audit_retry_.after(std::chrono::milliseconds(200), [this] { admit(); });
    }
    // Sessions may have grown since they were looked at, and their cap must not fall below what they use.
    const bool lowers_cap =
        demand.kind == Kind::job && room_beside(for_jobs_mib_ + demand.memory_mib) < sessions_.cap_mib();
    if (lowers_cap && !std::exchange(has_measured, true)) {
      sessions_.measure();
      continue;
    }
    Line& line = accounts_[demand.caller].lanes[demand.policy].line_of(demand);
    const std::vector<std::size_t> gpus =
        gpus_.choose(demand.gpus, demand.gpus.count > 0 ? oldest_gpu_demand() : nullptr);
    const Waiting admitted = std::move(line.extract(next->first).mapped());
    admitted.start(grant(admitted.demand, gpus));
  }
}

void Admission::admit_soon() {
  if (queued_ == 0 || std::exchange(is_admit_due_, true)) return;
  loop_.post([this] {
    is_admit_due_ = false;
    admit();
  });
}

// An idle session counts for a little, so that sessions spread before they begin to work.
double Admission::load(const GpuDemand& gpus) const {
  constexpr double kForTakenGpus = 100;
  constexpr std::uint64_t kForEachQueued = 1000;
  constexpr std::uint64_t kForEachSession = 50;
  const std::uint64_t wanted_millicpus =
      millicpus_ + background_millicpus_ + (kForEachQueued * queued_) + (kForEachSession * sessions_.size());
  return (static_cast<double>(wanted_millicpus) / static_cast<double>(budget_millicpus_)) +
         (static_cast<double>(used_mib()) / static_cast<double>(budget_memory_mib_)) +
         (gpus_.fits(gpus, nullptr) ? 0 : kForTakenGpus);
}

Json Admission::stats() const {
  return {{"queued", queued_},
          {"running", running_},
          {"cpus", as_cpus(millicpus_ + background_millicpus_)},
          {"background_cpus", as_cpus(background_millicpus_)},
          {"memory_mib", used_mib()},
          {"gpu_grants", gpus_.grants()},
          {"sessions_memory_mib", sessions_.used_mib()}};
}

}  // namespace sandboxd
