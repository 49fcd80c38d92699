#pragma once

#include <list>
#include <memory>

#include "base/loop/lifetime.h"
#include "supervisor/run/cell_lease.h"
#include "supervisor/session/command_step.h"
#include "supervisor/session/ended_processes.h"
#include "supervisor/session/host_share.h"
#include "supervisor/session/open_drafts.h"

namespace sandboxd {

// Many Runs in one cell. It takes requests as steps, gives each its turn, and ends when it is closed, idle or
// old. No step holds the cell before it begins, so the lease can be replaced between them.
class Session final : public Work {
 public:
  // A command. `step` is null once it has ended.
  struct Process {
    CommandStep* step = nullptr;
    std::shared_ptr<CallResult> result;
  };

  // `demand` is what it needs for each turn, and `grant` its first. `id` must outlive it.
  Session(EventLoop& loop, AuditLog& audit, Admission& admission, const std::string& id, Order order,
          const Demand& demand, Grant grant, Events events);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() override;

  // A cancellation ends it at once. Otherwise an idle interpreter may flush its files.
  void stop(Ending ending) override;
  // An idle interpreter may flush its files, whatever the ending.
  void close(Ending ending);
  Checked<> write(UploadPiece piece) override { return lease_->write(std::move(piece)); }
  [[nodiscard]] LiveUse live_use() const override { return lease_->live_use(); }

  [[nodiscard]] bool takes_requests() const { return state_ == State::open; }
  // Whether a call other than a process is under way.
  [[nodiscard]] bool is_busy() const;
  // Null unless its calls are in the queue.
  [[nodiscard]] const char* waiting_for() const { return share_.turn().waiting_for(); }
  [[nodiscard]] Json summary() const;

  Checked<> take(const std::shared_ptr<Call>& call, SessionWork work);
  Checked<> snapshot(const std::shared_ptr<Call>& call, SnapshotCall details);
  // `adopt` must put the new plan in the place of the order's.
  Checked<> restore(const std::shared_ptr<Call>& call, Plan plan, std::function<void(const Plan&)> adopt);
  // While this is held, the calls that are under way need no turn. An installer may need their CPUs.
  Reservation lend_turn();
  // Gives whether there was anything to interrupt.
  bool interrupt();
  std::optional<Process> find_process(const std::string& process_id);

 private:
  enum class State : std::uint8_t { opening, open, ending };

  Events lease_events(Events own);
  [[nodiscard]] Cell* started_cell() const {
    return lease_ && lease_->has_started() ? &lease_->cell() : nullptr;
  }
  void open();
  void evict(const std::string& why, Reservation dying);
  void note_request();
  [[nodiscard]] bool needs_turn(const Step& step) const;
  void take_no_more();
  void end_steps(const Ending& ending);

  Checked<> take_call(const std::shared_ptr<Call>& call, SessionCall details);
  Checked<> take_connection(const std::shared_ptr<Call>& call, std::uint16_t port);
  Checked<> take_reply(const std::shared_ptr<Call>& call, ToolReply& reply);
  Checked<> add(const std::shared_ptr<Call>& call, std::shared_ptr<Step> step, std::size_t bytes);
  Reservation count_answer();

  void advance_soon();
  void advance();
  bool drop_finished_steps();
  [[nodiscard]] std::vector<Step*> steps_in_front() const;
  [[nodiscard]] bool may_grow() const;
  void look_soon();
  void look_after(Clock::duration pause);

  Admission& admission_;
  CallerId owner_;
  State state_ = State::opening;
  StepContext context_;
  HostShare share_;
  Timer idle_timer_, lifetime_timer_;
  Lifetime lifetime_;
  std::unique_ptr<CellLease> lease_;
  Reservation membership_, evicted_;  // among the open sessions

  std::list<std::shared_ptr<Step>> steps_;
  EndedProcesses ended_processes_{admission_, owner_};
  OpenDrafts drafts_{context_, [this](std::shared_ptr<Step> step) {
                       steps_.push_back(std::move(step));
                       advance_soon();
                     }};
  std::uint64_t calls_ = 0, answers_under_way_ = 0, turn_loans_ = 0;
  bool is_advance_due_ = false;
  Clock::time_point last_active_ = Clock::now(), last_request_, next_look_;
};

}  // namespace sandboxd
