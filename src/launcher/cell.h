#pragma once

#include <memory>
#include <optional>
#include <string>

#include "confine/cgroup.h"
#include "launcher/realm.h"

namespace sandboxd {

// The launcher's side of one cell, from its cgroup to the removal of that. Always ends with cell_gone.
class LaunchedCell {
 public:
  LaunchedCell(EventLoop& loop, const CgroupTree& cgroups, std::uint64_t id, Notify notify)
      : loop_(loop),
        cgroups_(cgroups),
        name_(wire::cgroup_name(id)),
        notify_(std::move(notify)),
        retry_(loop) {}

  // `realm` and `revision` are null if the supervisor named a realm that is gone. `text` is the request's.
  void make(const std::shared_ptr<Realm>& realm, const Revision* revision, const wire::Request& request,
            const std::string& text, const MounterFiles& files);
  void set_limits(const wire::CgroupLimits& limits);
  void attach_layer(const Fd& cache, const std::string& key);
  void restart_job(std::uint64_t job);
  void interrupt() const;
  void order_disk(const std::string& order);
  void destroy(const std::string& last_order);

 private:
  Result<> begin(const Revision& revision, const wire::Request& request, const std::string& text,
                 const MounterFiles& files);
  // `disks` are the fds of a MounterReport.
  Result<> order(const wire::Request& request, const std::string& datasets, std::vector<Fd> disks);
  Result<> order_layer(const Fd& cache, const std::string& key);
  Result<> order_restart(std::uint64_t job);
  void await_reports(Fd socket);
  Result<> on_report(Packet packet);
  Result<> check_and_hand_over(Packet job_ready, wire::Stopwatch stopwatch);
  void give_up(const Error& error);
  void end_processes();
  void remove_cgroup();
  [[nodiscard]] uid_t job_uid(const Realm& realm) const;

  EventLoop& loop_;
  const CgroupTree& cgroups_;
  std::string name_;
  Notify notify_;
  std::weak_ptr<Realm> realm_;
  std::optional<std::uint64_t> slot_;
  std::optional<Channel> reports_;  // while the cell, or its new first process, is being made
  std::vector<Fd> streams_;
  Process init_;
  Fd landlock_, job_;  // the rules and the first process's pidfd, which only a session needs again
  std::optional<Mounter> mounter_;
  UidRange uids_;  // where it has many users
  Fd disk_file_;   // until it is passed on
  std::string last_order_;
  Watch init_exit_;
  Timer retry_;
  bool is_dying_ = false, lacks_dataset_ = false, is_restarting_ = false;
};

}  // namespace sandboxd
