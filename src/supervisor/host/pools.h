#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>

#include "supervisor/cell/cell.h"
#include "supervisor/host/cell_handle.h"

namespace sandboxd {

// The template of one revision of a policy, and spare cells in its usual shape.
class HostPool final : public CellPool, public std::enable_shared_from_this<HostPool> {
 public:
  HostPool(EventLoop& loop, LauncherLink& link, std::shared_ptr<const ActivePolicy> policy,
           std::size_t max_spares);

  std::unique_ptr<Cell> take(const Plan& plan) override;
  void refill_soon() override;
  void refill();
  // Keeps no more spares. Jobs that hold the pool still get cells.
  void retire();
  [[nodiscard]] std::uint64_t revision() const { return policy_->listing.revision; }
  [[nodiscard]] Json stats() const;

 private:
  // A cell cannot move between the cgroups of jobs and of sessions, so each kind has its own spares.
  struct Spares {
    bool is_for_sessions = false;
    std::size_t at_rest = 0, wanted = 0;
    std::list<std::unique_ptr<CellHandle>> cells;
    CellShape shape, last_asked;
  };
  struct Templates {
    std::shared_ptr<Template> current, successor;
  };
  using Spare = std::list<std::unique_ptr<CellHandle>>::iterator;

  void refill(Spares& spares);
  std::unique_ptr<CellHandle> make(CellShape shape, wire::CgroupLimits limits);
  std::unique_ptr<CellHandle> take_handle(const Plan& plan);
  void tidy_soon();
  void reshape(Spares& spares, const CellShape& shape);
  void on_ready(Spares& spares, Spare spare);
  void discard(Spares& spares, Spare spare, const Ending& ending);
  void rehearse_when_quiet();
  void rehearse(Spares& spares, Spare spare);
  void end_rehearsal();
  [[nodiscard]] bool has_warm_up() const { return !policy_->rules.warm_up.empty(); }
  void shrink_when_idle();

  EventLoop& loop_;
  LauncherLink& link_;
  std::shared_ptr<const ActivePolicy> policy_;
  Templates usual_, with_gpus_;
  std::shared_ptr<StepStats> steps_ = std::make_shared<StepStats>();
  Spares for_jobs_, for_sessions_{.is_for_sessions = true};
  std::list<std::unique_ptr<CellHandle>> used_;
  bool wants_refill_ = false;
  std::size_t max_spares_;
  std::uint64_t hits_ = 0, misses_ = 0;
  Clock::time_point last_take_;
  Timer idle_, quiet_, tidying_;
  const CellHandle* rehearsing_ = nullptr;  // one at a time, so that the others are ready meanwhile
  Timer rehearsal_limit_;
};

// A pool for each policy that has been used.
class HostPools final : public CellPools {
 public:
  HostPools(EventLoop& loop, LauncherLink& link, bool keeps_spares)
      : loop_(loop), link_(link), keeps_spares_(keeps_spares) {}

  std::shared_ptr<CellPool> of(const std::shared_ptr<const ActivePolicy>& policy) override {
    return pool_of(policy);
  }
  // Retires the pools of replaced policies. Their successors are filled at once, as is `default`'s.
  // A blocked image has none.
  void follow(const Catalog& catalog, const std::set<std::string>& blocked_images);
  // The daemon is shutting down.
  void stop_keeping_spares();
  [[nodiscard]] Json stats() const override;

 private:
  std::shared_ptr<HostPool> pool_of(const std::shared_ptr<const ActivePolicy>& policy);

  EventLoop& loop_;
  LauncherLink& link_;
  bool keeps_spares_;
  std::size_t max_spares_ = 0;
  std::map<std::string, std::shared_ptr<HostPool>> pools_;
};

}  // namespace sandboxd
