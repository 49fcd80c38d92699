#pragma once

#include <list>
#include <memory>

#include "supervisor/processes/background_output.h"
#include "supervisor/processes/case_parent.h"
#include "supervisor/processes/file_server_link.h"
#include "supervisor/processes/session_helpers.h"
#include "supervisor/processes/spec.h"

namespace sandboxd {

class FirstProcess;
class LocalProcess;

// The processes of one cell. They get pipes and sockets, which are passed into the enclosure as fds. What has
// no comment here is as in Cell.
//
//   waiting -> live -> [killed] -> emptying -> empty
//
// killed    a job's exit is awaited, since it says whether the job outran the kill
// emptying  every process that is left is killed
class CellProcesses {
 public:
  struct Events {
    std::function<void(Ending ending)> lost;
    std::function<void()> killed;
    // Asked once nothing runs any more, and again until it gives true. Only then does the first process end.
    std::function<bool()> is_shut;
  };

  // The enclosure must be ready.
  CellProcesses(EventLoop& loop, Enclosure& enclosure, CellSpec spec, Events events);
  CellProcesses(const CellProcesses&) = delete;
  CellProcesses& operator=(const CellProcesses&) = delete;
  ~CellProcesses() { enclosure_.events = {}; }

  std::unique_ptr<CellProcess> start(ProcessSpec spec, CellProcess::Listener& listener);
  void transfer(const FileCall& call, std::function<void(Result<std::string>)> done);
  void kill();
  // Leads to `lost`, from the event loop.
  void lose(Ending ending);
  // Once the first process has ended. Their sockets may hold files of the cell, which keep it mounted.
  void drop_helpers();
  // In a copy of a session, whose interpreter must not draw the numbers that other copies do.
  void reseed();
  // Also in a copy of a session, whose plan may differ from the original's.
  void keep_files(bool keeps_files) { spec_.keeps_files = keeps_files; }

  [[nodiscard]] bool is_live() const { return state_ == State::live; }
  // How many of its processes are helpers of ours.
  [[nodiscard]] std::uint64_t own_processes() const;
  [[nodiscard]] std::uint64_t lost_interpreters() const;
  BackgroundOutput& background() { return background_; }

  // The rest is for its processes.
  EventLoop& loop() { return loop_; }
  Enclosure& enclosure() { return enclosure_; }
  [[nodiscard]] const CellSpec& spec() const { return spec_; }
  // Only in a session that has started.
  SessionHelpers& helpers() { return *helpers_; }
  void start_helpers(std::unique_ptr<FrameStream> interpreter);
  // Only in a job with cases that has started.
  CaseParent& case_parent() { return *case_parent_; }
  void start_case_parent(std::unique_ptr<FrameStream> runner, bool is_fresh);
  void forget(const LocalProcess& process);

 private:
  enum class State : std::uint8_t { waiting, live, killed, emptying, empty };

  [[nodiscard]] std::string restart_frames(bool is_afresh) const;
  void on_first_exit(const wire::JobExit& exit);
  void on_helpers_changed();
  void for_each_process(const std::function<void(LocalProcess&)>& visit);
  void empty_soon();
  void empty(Clock::time_point give_up_at);

  EventLoop& loop_;
  Enclosure& enclosure_;
  CellSpec spec_;
  Events events_;
  State state_ = State::waiting;
  bool is_lost_ = false;
  Timer loss_timer_, kill_timer_, change_timer_;

  BackgroundOutput background_;
  std::unique_ptr<SessionHelpers> helpers_;
  std::unique_ptr<CaseParent> case_parent_;
  std::unique_ptr<FileServerLink> file_server_;  // once a file has moved

  // The processes that have not ended.
  FirstProcess* first_ = nullptr;
  std::list<LocalProcess*> others_;
};

}  // namespace sandboxd
