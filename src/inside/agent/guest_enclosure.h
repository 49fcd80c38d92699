#pragma once

#include <optional>

#include "base/loop/channel.h"
#include "inside/agent/guest_root.h"
#include "inside/agent/job_cgroup.h"
#include "supervisor/processes/enclosure.h"
#include "supervisor/processes/spec.h"

namespace sandboxd {

// The agent is root only while one of these lives. Otherwise it makes files as the sandbox user, since gVisor
// lets nobody else open a pipe again as /dev/stdout. Its real user stays root, so a job cannot signal it.
class AsRoot {
 public:
  AsRoot();
  AsRoot(const AsRoot&) = delete;
  AsRoot& operator=(const AsRoot&) = delete;
  ~AsRoot();
};

// Does in a guest what the launcher, the cell maker and init do for a native cell. The agent, as the
// guest's pid 1, waits while it starts a process, since none of a job's runs meanwhile.
class GuestEnclosure final : public Enclosure {
 public:
  GuestEnclosure(EventLoop& loop, CellArguments cell, GuestRoot root, JobCgroup cgroup, std::string filter,
                 Fd child_signals);

  // Gives why the policy's warm-up was left out, if it was.
  Result<std::string> start_template();
  // With a first process that waits. It starts any template that is still missing.
  Result<> make(const wire::Wake& shape);
  Result<> rehearse();
  // Ahead of the job.
  Result<> limit(const CellSpec& spec);
  void kill_largest_process();
  [[nodiscard]] const JobCgroup& cgroup() const { return cgroup_; }

  Streams take_streams() override { return std::exchange(streams_, {}); }
  void restart_first_process() override;
  void interrupt_first_process() override;
  Result<> kill() override;
  int init_socket() override;
  [[nodiscard]] int disk() const override { return cell_root_.get(); }
  [[nodiscard]] bool is_still() const override { return processes() == 0; }
  [[nodiscard]] bool has_lost_init() const override { return false; }
  [[nodiscard]] std::uint64_t processes() const override { return cgroup_.processes(); }
  [[nodiscard]] std::uint64_t peak_memory_bytes() const override {
    return memory_kills() > 0 ? memory_bytes_ : 0;
  }
  [[nodiscard]] std::uint64_t memory_kills() const override {
    return own_memory_kills_ + cgroup_.memory_kills();
  }
  // An interpreter and the file server take 15 MiB under gVisor, and 4 on the host.
  [[nodiscard]] std::uint64_t reserve_of(std::uint64_t limit) const override { return limit - (limit / 4); }

 private:
  [[nodiscard]] bool is_writable() const { return cell_.users != wire::Users::of_read_only; }
  Result<> limit_users_processes() const;
  Result<> start_first_process(bool is_restart);
  Result<> await_first_process() const;
  Result<> start_keeper(const wire::ForkOrder& order, const std::vector<Fd>& fds);
  Result<> serve_as_init(int socket) const;
  void reap();
  void on_exit(const wire::JobExit& exit) const;

  EventLoop& loop_;
  CellArguments cell_;
  GuestRoot root_;
  JobCgroup cgroup_;
  std::string filter_;
  Watch child_signals_;
  Fd cell_root_, forks_, template_output_, init_;
  std::optional<Channel> exits_;
  pid_t template_ = 0, first_ = 0;
  // In a writable cell: the pid 1 of the job's own namespace, and where it tells how its first process ended.
  pid_t warden_ = 0;
  Fd wait_status_;
  // These stand for a first process in its JobExit: the one that counts now, and the warden's.
  std::uint64_t first_number_ = 0, warded_number_ = 0;
  Streams streams_;
  std::uint64_t max_processes_ = 0, memory_bytes_ = 0, own_memory_kills_ = 0;
  Timer restart_timer_, interrupt_timer_;
};

}  // namespace sandboxd
