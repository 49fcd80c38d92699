#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "contract/plan.h"
#include "supervisor/queue/gpu_ledger.h"
#include "supervisor/queue/open_sessions.h"

namespace sandboxd {

// What a job needs of the host, and how much its caller may have under its policy.
struct Demand {
  enum class Kind : std::uint8_t { job, session, call };  // a session opens, and then makes calls

  CallerId caller;
  std::string policy;
  std::uint64_t millicpus = 0, memory_mib = 0, queued_bytes = 0;
  std::size_t max_running = 0, max_queued = 0;
  Kind kind = Kind::job;
  bool limits_running_calls = false;
  std::vector<std::string> volumes;  // their ids; it has each to itself
  GpuDemand gpus;
};

// The CPUs that a job or call holds of the budget, until this is destroyed. At first that is its whole limit.
class CpuShare {
 public:
  virtual ~CpuShare() = default;

  // From here on it holds only so much, or its limit if that is less.
  virtual void use(std::uint64_t millicpus) = 0;
  [[nodiscard]] virtual std::uint64_t limit() const = 0;
  // Whether anything is in the queue.
  [[nodiscard]] virtual bool is_wanted() const = 0;
};

// What admits a job. Its memory may be held for longer than its CPUs.
struct Grant {
  std::unique_ptr<CpuShare> cpus;
  Reservation memory;
  Reservation devices;  // its volumes and GPUs
  std::vector<std::size_t> gpus;
};

// The queue. Work starts when its CPUs fit beside those that are in use, and a job's memory beside that of
// the running jobs and what sessions use. The caller who holds the fewest CPUs goes next, and one who holds
// none does not wait for them. No job overtakes that caller's, unless it waits for a volume or a GPU, or for
// sessions to free memory.
//
// Under a strict budget, whatever runs holds all of its limits.
class Admission {
 public:
  Admission(EventLoop& loop, SessionGroup& sessions);

  void set_budget(Budget budget);
  [[nodiscard]] bool is_strict() const { return is_strict_; }
  // Meanwhile, those in the queue stay there.
  void set_paused(bool is_paused);
  // Jobs and sessions also stay there while this gives false.
  void set_audit_check(std::function<bool()> is_audited) { is_audited_ = std::move(is_audited); }
  Checked<> check_room(const Demand& demand) const;
  // Under a strict budget, refuses what could not start, even on a host that is otherwise idle.
  Checked<> check_beside_sessions(const Demand& demand) const;

  OpenSessions& sessions() { return sessions_; }
  // Under a strict budget, the memory of a session between its calls.
  Reservation hold_for_session(std::uint64_t memory_mib);
  // What a session computes between its calls. It keeps nothing waiting, but counts against its caller's
  // turn.
  Reservation count_background(const CallerId& caller, std::uint64_t millicpus);
  // The size of a request that waits outside the queue.
  Checked<Reservation> hold_bytes(const CallerId& caller, std::uint64_t bytes);
  // The size of a result that is kept in memory. It counts as the former does, but is there already.
  Reservation keep_bytes(const CallerId& caller, std::uint64_t bytes);
  [[nodiscard]] std::uint64_t kept_bytes(const CallerId& caller) const {
    return account_of(caller).kept_bytes;
  }

  [[nodiscard]] bool is_held(const std::string& volume) const { return held_volumes_.contains(volume); }
  // None of them may be held.
  Reservation hold_volumes(const std::vector<std::string>& volumes);

  std::uint64_t new_ticket() { return ++last_ticket_; }
  // `start` may be called before this returns.
  void enqueue(std::uint64_t ticket, const Demand& demand, std::function<void(Grant)> start);
  void withdraw(std::uint64_t ticket, const Demand& demand);
  // For one that is in the queue, as job.list says it.
  [[nodiscard]] const char* waiting_for(const Demand& demand) const;
  [[nodiscard]] Json stats() const;
  // For comparing hosts: the wanted part of the CPUs, plus the used part of the memory. It is far more if
  // `gpus` would have to wait.
  [[nodiscard]] double load(const GpuDemand& gpus) const;

 private:
  class Share;
  struct Waiting {
    Demand demand;
    std::function<void(Grant)> start;
  };
  using Line = std::map<std::uint64_t, Waiting>;  // by ticket
  using Queued = Line::value_type;
  // One caller's work under one policy. Each kind has a line, since each waits for something else. So have
  // jobs and sessions with GPUs.
  struct Lane {
    static constexpr std::size_t kFirstWithGpus = 3;
    std::array<Line, kFirstWithGpus + 2> lines;
    std::size_t running = 0;

    Line& line_of(const Demand& demand) {
      return lines.at(std::to_underlying(demand.kind) + (demand.gpus.count > 0 ? kFirstWithGpus : 0));
    }
  };
  struct Account {
    std::map<std::string, Lane> lanes;
    std::uint64_t millicpus = 0, background_millicpus = 0, last_turn = 0;
    std::uint64_t limits_millicpus = 0;            // of its running jobs, whatever they use
    std::uint64_t held_bytes = 0, kept_bytes = 0;  // the second is a part of the first
  };

  [[nodiscard]] const Account& account_of(const CallerId& caller) const;
  [[nodiscard]] const Lane& lane_of(const Demand& demand) const;
  [[nodiscard]] bool counts_as_running(const Demand& demand) const;
  [[nodiscard]] bool fits_lane(const Demand& demand) const;
  [[nodiscard]] bool has_volumes_free(const Demand& demand) const;
  [[nodiscard]] const GpuDemand* oldest_gpu_demand() const;
  [[nodiscard]] bool fits_gpus(const Demand& demand) const;
  [[nodiscard]] bool fits_cpus(const Demand& demand) const;
  [[nodiscard]] bool fits_memory(const Demand& demand) const;
  [[nodiscard]] bool fits_beside_sessions(const Demand& demand) const;
  [[nodiscard]] bool has_room_for_session(std::uint64_t room_mib) const;
  [[nodiscard]] bool are_sessions_near_cap() const;
  [[nodiscard]] std::uint64_t reserved_mib() const {
    return for_jobs_mib_ + for_turns_mib_ + for_idle_sessions_mib_;
  }
  [[nodiscard]] std::uint64_t used_mib() const {
    return is_strict_ ? reserved_mib() : for_jobs_mib_ + sessions_.used_mib();
  }
  [[nodiscard]] std::uint64_t room_beside(std::uint64_t memory_mib) const;
  [[nodiscard]] const Queued* next_in_turn(bool only_calls) const;
  [[nodiscard]] const Queued* next_to_start() const;
  Grant grant(const Demand& demand, const std::vector<std::size_t>& gpus);
  Reservation reserve_memory(std::uint64_t memory_mib, std::uint64_t* part);
  void give_sessions_room();
  void admit();
  void admit_soon();

  EventLoop& loop_;
  OpenSessions sessions_;
  std::function<bool()> is_audited_ = [] { return true; };
  Timer audit_retry_{loop_};
  GpuLedger gpus_;
  std::map<CallerId, Account> accounts_;
  std::set<std::string> held_volumes_;
  std::uint64_t budget_millicpus_ = 0, millicpus_ = 0, background_millicpus_ = 0;
  std::uint64_t budget_memory_mib_ = 0;
  std::uint64_t for_jobs_mib_ = 0, for_turns_mib_ = 0, for_idle_sessions_mib_ = 0;  // what is reserved
  std::uint64_t turns_ = 0, last_ticket_ = 0;
  std::size_t queued_ = 0, running_ = 0;
  bool is_strict_ = false, is_paused_ = false, is_admit_due_ = false;
};

}  // namespace sandboxd
