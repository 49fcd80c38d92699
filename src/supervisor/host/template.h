#pragma once

#include <map>
#include <optional>
#include <string>

#include "contract/catalog.h"
#include "supervisor/host/hang_meter.h"
#include "supervisor/host/launcher_link.h"
#include "wire/maker.h"

namespace sandboxd {

class CellHandle;

// The supervisor's side of a realm. Its cells share it, so it retires only after the last of them.
class Template : public std::enable_shared_from_this<Template> {
 public:
  enum class State : std::uint8_t { starting, ready, failed_to_start, ended };

  Template(EventLoop& loop, LauncherLink& link, const ActivePolicy& policy, bool has_gpus);
  Template(const Template&) = delete;
  Template& operator=(const Template&) = delete;
  ~Template();

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const std::string& failure() const { return failure_; }
  [[nodiscard]] Clock::duration time_in_state() const { return Clock::now() - since_; }
  [[nodiscard]] std::uint64_t cells_made() const { return cells_made_; }

  [[nodiscard]] std::size_t cells_alive() const { return cells_.size(); }
  // True before the realm's end has killed any process of a cell, and so before the launcher tells of it.
  [[nodiscard]] bool is_dying() const;

  // Empty unless the policy's warm-up has failed, here or in a cell.
  [[nodiscard]] const std::string& warm_up_problem() const { return warm_up_problem_; }
  [[nodiscard]] bool allows_rehearsals() const { return allows_rehearsals_; }
  // The warm-up has failed in a waiting cell, and would in the next.
  void stop_rehearsals(const std::string& why);

  // An attached cell is told of each change of state, and of its job's exit.
  void attach(std::uint64_t id, CellHandle& cell);
  void detach(std::uint64_t id) { cells_.erase(id); }
  // Until no cell waits for the cell maker or the template. If either hangs, the realm is ended.
  void watch();

 private:
  void on_notice(wire::Notice::Kind kind, Packet packet);
  void on_packet(Packet packet);
  void on_maker_report(wire::MakerReport::Kind kind);
  void note_warm_up_problem(std::string problem);
  void look();
  void close(const char* why);

  EventLoop& loop_;
  LauncherLink& link_;
  std::string policy_name_;
  std::uint64_t id_;
  State state_ = State::starting;
  Clock::time_point since_ = Clock::now();
  std::string failure_, warm_up_problem_;
  std::optional<Channel> exits_;
  Fd life_lock_;
  std::map<std::uint64_t, CellHandle*> cells_;
  std::uint64_t cells_made_ = 0;
  Timer next_look_;  // while it starts, the deadline for that
  HangMeter maker_, interpreter_;
  bool awaits_answer_ = false, interpreter_has_work_ = false, allows_rehearsals_ = true;
};

}  // namespace sandboxd
