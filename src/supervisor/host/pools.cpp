#include "supervisor/host/pools.h"

#include <algorithm>

#include "base/codec/json.h"
#include "supervisor/host/guest_cell.h"
#include "supervisor/host/native_cell.h"

namespace sandboxd {
namespace {

// Jobs often come as a group, such as the samples for one prompt.
constexpr std::size_t kMinSpares = 8, kMaxSpares = 64;
// From a policy's first session on. Also for jobs where each cell has a disk, or is a microVM.
constexpr std::size_t kMinSessionSpares = 2;
constexpr auto kTidyingDelay = std::chrono::milliseconds(1);
// While jobs come faster than this, a rehearsal would only add to the work.
constexpr auto kQuietTime = std::chrono::milliseconds(15);
constexpr auto kMaxWarmUpTime = std::chrono::seconds(5);
constexpr auto kIdleTime = std::chrono::seconds(5);
// A template's forks share its address layout and hash seed, so none is kept for long.
constexpr std::uint64_t kCellsPerTemplate = 20'000;
constexpr auto kTemplateLife = std::chrono::hours(1);
// Queued jobs of a broken policy are refused together, not each after its own attempt.
constexpr auto kFailureMemory = std::chrono::seconds(1);

bool is_spent(const Template& current) {
  return current.state() == Template::State::ended ||
         (current.state() == Template::State::failed_to_start && current.time_in_state() > kFailureMemory);
}

}  // namespace

HostPool::HostPool(EventLoop& loop, LauncherLink& link, std::shared_ptr<const ActivePolicy> policy,
                   std::size_t max_spares)
    : loop_(loop),
      link_(link),
      policy_(std::move(policy)),
      max_spares_(max_spares),
      idle_(loop),
      quiet_(loop),
      tidying_(loop),
      rehearsal_limit_(loop) {
  const Policy& rules = policy_->rules;
  // More would not make guests sooner, since each takes a CPU for far longer than its job.
  if (rules.isolation != Isolation::namespaces) {
    max_spares_ = (max_spares + 1) / (rules.isolation == Isolation::gvisor ? 2 : 4);
  }
  const std::size_t usual = rules.isolation == Isolation::gvisor ? kMinSpares / 2 : kMinSpares;
  const bool is_costly = rules.is_writable || rules.isolation == Isolation::microvm;
  for_jobs_.wanted = for_jobs_.at_rest = std::min(is_costly ? kMinSessionSpares : usual, max_spares_);
  for_jobs_.shape = for_sessions_.shape = CellShape::usual_under(*policy_);
}

std::unique_ptr<CellHandle> HostPool::make(CellShape shape, wire::CgroupLimits limits) {
  const bool has_gpus = shape.gpus != 0;
  auto& [current, successor] = has_gpus ? with_gpus_ : usual_;
  if (successor && successor->state() == Template::State::ready) {
    current = std::exchange(successor, nullptr);
  }
  if (!current || is_spent(*current)) current = std::make_shared<Template>(loop_, link_, *policy_, has_gpus);
  const bool is_old = current->cells_made() >= kCellsPerTemplate ||
                      current->time_in_state() > kTemplateLife ||
                      current->cells_alive() > wire::kCellSlots / 2;  // sessions could use up its uids
  if (is_old && (!successor || is_spent(*successor))) {
    successor = std::make_shared<Template>(loop_, link_, *policy_, has_gpus);
  }
  return std::make_unique<CellHandle>(loop_, link_, current, steps_, std::move(shape), limits);
}

std::unique_ptr<Cell> HostPool::take(const Plan& plan) {
  const auto dispose = [self = shared_from_this()](std::unique_ptr<CellHandle> used) {
    self->used_.push_back(std::move(used));
    self->tidy_soon();
  };
  if (policy_->rules.isolation != Isolation::namespaces) {
    return std::make_unique<GuestCell>(loop_, link_, plan, take_handle(plan), dispose);
  }
  return std::make_unique<NativeCell>(loop_, link_, plan, take_handle(plan), dispose);
}

std::unique_ptr<CellHandle> HostPool::take_handle(const Plan& plan) {
  const Limits& usual = policy_->rules.limits;
  CellShape shape = CellShape::of(plan);
  Spares& spares = plan.job.is_session() ? for_sessions_ : for_jobs_;
  // Rollouts come as a group on one image or snapshot, which is seldom the policy's own. A guest that is
  // restored from memory runs at once, so none may wait in the pool.
  const bool has_only_root = plan.environment && shape.datasets.empty() && shape.volumes.empty() &&
                             shape.gpus == 0 && !shape.has_memory;
  if (has_only_root && std::exchange(spares.last_asked, shape) == shape) {
    reshape(spares, shape);
  }
  const bool is_usual = shape == spares.shape;
  if (spares.is_for_sessions && is_usual && spares.at_rest == 0) {
    spares.wanted = spares.at_rest = std::min(kMinSessionSpares, max_spares_);
  }
  auto& cells = spares.cells;
  // A job waits for no warm-up, and is not held to the memory that one has used.
  const std::uint64_t memory_mib = plan.limits.whole(Limit::memory_mib);
  const bool is_tight = has_warm_up() && memory_mib < usual.whole(Limit::memory_mib);
  const auto suits = [&](const auto& cell) {
    return is_usual && cell.get() != rehearsing_ &&
           !(is_tight && cell->has_rehearsed() && cell->meter().peak_memory_bytes() > memory_mib * kMiB);
  };
  const auto ready =
      std::ranges::find_if(cells, [&](const auto& cell) { return cell->is_ready() && suits(cell); });
  const auto chosen = ready != cells.end() ? ready : std::ranges::find_if(cells, suits);
  ++(ready != cells.end() ? hits_ : misses_);
  last_take_ = Clock::now();

  if (chosen == cells.end()) {
    // A job's own limits may be too tight for making a cell, and are then set afterwards.
    wire::CgroupLimits limits = cgroup_limits(plan.limits, shape.isolation, spares.is_for_sessions);
    limits.memory_mib = std::max(limits.memory_mib, usual.whole(Limit::memory_mib));
    limits.millicpus = std::max<std::uint64_t>(limits.millicpus, 1000);
    return make(std::move(shape), limits);
  }
  if (ready == cells.end() && spares.wanted < max_spares_) {
    ++spares.wanted;
    shrink_when_idle();
  }
  std::unique_ptr<CellHandle> cell = std::move(*chosen);
  cells.erase(chosen);
  // Otherwise the pool is refilled when the job ends, so that making a cell does not compete with it.
  if (cells.empty()) refill(spares);
  return cell;
}

void HostPool::reshape(Spares& spares, const CellShape& shape) {
  if (spares.shape == shape) return;
  spares.shape = shape;
  spares.cells.clear();
  shrink_when_idle();
}

void HostPool::refill() {
  refill(for_jobs_);
  refill(for_sessions_);
}

void HostPool::refill(Spares& spares) {
  const Limits& usual = policy_->rules.limits;
  auto& cells = spares.cells;
  while (cells.size() < spares.wanted) {
    const auto spare = cells.insert(
        cells.end(),
        make(spares.shape, cgroup_limits(usual, spares.shape.isolation, spares.is_for_sessions)));
    // Replaced at the next refill, so that a lasting fault does not spin.
    (*spare)->events = {.ready = [this, &spares, spare] { on_ready(spares, spare); },
                        .lost = [this, &spares, spare](const Ending& why) { discard(spares, spare, why); }};
  }
}

void HostPool::on_ready(Spares& spares, Spare spare) {
  if (spare->get() == rehearsing_) {
    // The kernel's counts cannot be reset, and would be taken for the job's.
    const CgroupMeter& meter = (*spare)->meter();
    if (has_warm_up() && meter.refused_processes() + meter.memory_kills() > 0) {
      return discard(spares, spare, Ending::fault(Cause::setup_failed, "it met one of the policy's limits"));
    }
    end_rehearsal();
  }
  rehearse_when_quiet();
}

void HostPool::discard(Spares& spares, Spare spare, const Ending& ending) {
  if (spare->get() == rehearsing_) {
    end_rehearsal();
    if (has_warm_up() && ending.cause != Cause::cell_lost) usual_.current->stop_rehearsals(ending.detail);
  }
  spares.cells.erase(spare);
}

void HostPool::rehearse_when_quiet() {
  quiet_.after(last_take_ + kQuietTime - Clock::now(), [this] {
    if (Clock::now() < last_take_ + kQuietTime) return rehearse_when_quiet();
    if (rehearsing_ != nullptr || policy_->rules.is_writable || !usual_.current->allows_rehearsals()) return;
    for (Spares* spares : {&for_jobs_, &for_sessions_}) {
      auto& cells = spares->cells;
      if (cells.size() < spares->wanted || !std::ranges::all_of(cells, &CellHandle::is_ready)) continue;
      const auto next = std::ranges::find(cells, false, &CellHandle::has_rehearsed);
      if (next != cells.end()) return rehearse(*spares, next);
    }
  });
}

void HostPool::rehearse(Spares& spares, Spare spare) {
  rehearsing_ = spare->get();
  (*spare)->rehearse();
  if (!has_warm_up()) return;
  rehearsal_limit_.after(kMaxWarmUpTime, [this, &spares, spare] {
    const std::string why = "it took more than " + std::to_string(kMaxWarmUpTime.count()) + " s";
    discard(spares, spare, Ending::fault(Cause::setup_failed, why));
  });
}

void HostPool::end_rehearsal() {
  rehearsing_ = nullptr;
  rehearsal_limit_.cancel();
}

void HostPool::refill_soon() {
  wants_refill_ = true;
  tidy_soon();
}

// A moment later, so that neither destroying a cell nor making one delays the caller who is reading a result.
void HostPool::tidy_soon() {
  if (tidying_.pending()) return;
  tidying_.after(kTidyingDelay, [this] {
    used_.clear();
    if (std::exchange(wants_refill_, false)) refill();
  });
}

void HostPool::shrink_when_idle() {
  idle_.after(last_take_ + kIdleTime - Clock::now(), [this] {
    if (Clock::now() < last_take_ + kIdleTime) return shrink_when_idle();
    for (Spares* spares : {&for_jobs_, &for_sessions_}) {
      spares->wanted = spares->at_rest;
      // Spares would keep an image or snapshot that has been removed on the disk.
      if (const CellShape usual = CellShape::usual_under(*policy_); spares->shape != usual) {
        spares->cells.clear();
        spares->shape = usual;
        refill(*spares);
      }
      while (spares->cells.size() > spares->wanted) {
        if (spares->cells.front().get() == rehearsing_) end_rehearsal();
        spares->cells.pop_front();
      }
    }
  });
}

void HostPool::retire() {
  max_spares_ = 0;
  end_rehearsal();
  for (Spares* spares : {&for_jobs_, &for_sessions_}) {
    spares->wanted = spares->at_rest = 0;
    spares->cells.clear();
  }
}

Json HostPool::stats() const {
  const std::string problem = usual_.current ? usual_.current->warm_up_problem() : "";
  return {{"policy", policy_->listing.name},
          {"ready", std::ranges::count_if(for_jobs_.cells, &CellHandle::is_ready)},
          {"spares", for_jobs_.cells.size()},
          {"ready_for_sessions", std::ranges::count_if(for_sessions_.cells, &CellHandle::is_ready)},
          {"hits", hits_},
          {"misses", misses_},
          {"warm_up_problem", problem.empty() ? Json() : Json(problem)},
          {"steps", steps_->to_json()}};
}

std::shared_ptr<HostPool> HostPools::pool_of(const std::shared_ptr<const ActivePolicy>& policy) {
  std::shared_ptr<HostPool>& pool = pools_[policy->listing.name];
  const std::uint64_t revision = policy->listing.revision;
  if (pool && pool->revision() > revision) return std::make_shared<HostPool>(loop_, link_, policy, 0);
  if (pool && pool->revision() < revision) std::exchange(pool, nullptr)->retire();
  if (!pool) pool = std::make_shared<HostPool>(loop_, link_, policy, max_spares_);
  return pool;
}

void HostPools::follow(const Catalog& catalog, const std::set<std::string>& blocked_images) {
  const auto usable = [&](const std::string& name) {
    const auto found = catalog.policies.find(name);
    return found != catalog.policies.end() && !blocked_images.contains(found->second->listing.image_digest)
               ? found->second
               : nullptr;
  };
  const auto for_full_load = kMinSpares + static_cast<std::size_t>(2 * catalog.config.budget.cpus);
  max_spares_ = keeps_spares_ ? std::min(for_full_load, kMaxSpares) : 0;
  std::vector<std::string> to_fill{"default"};
  std::erase_if(pools_, [&](const auto& entry) {
    const auto& [name, pool] = entry;
    if (const auto current = usable(name); current && current->listing.revision == pool->revision()) {
      return false;
    }
    pool->retire();
    to_fill.push_back(name);
    return true;
  });
  for (const std::string& name : to_fill) {
    if (const auto policy = usable(name)) pool_of(policy)->refill();
  }
}

void HostPools::stop_keeping_spares() {
  keeps_spares_ = false;
  max_spares_ = 0;
  for (const auto& [name, pool] : pools_) pool->retire();
}

Json HostPools::stats() const {
  Json stats = Json::array();
  for (const auto& [name, pool] : pools_) stats.push_back(pool->stats());
  return stats;
}

}  // namespace sandboxd
