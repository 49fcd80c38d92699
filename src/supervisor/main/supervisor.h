#pragma once

#include <memory>

#include "supervisor/api/api.h"
#include "supervisor/api/audit_feed.h"
#include "supervisor/api/daemon_api.h"
#include "supervisor/api/job_api.h"
#include "supervisor/api/operator_api.h"
#include "supervisor/api/server.h"
#include "supervisor/api/snapshot_api.h"
#include "supervisor/api/volume_api.h"
#include "supervisor/host/pools.h"
#include "supervisor/host/session_group.h"
#include "supervisor/main/catalog_watch.h"
#include "supervisor/main/revision_watch.h"

namespace sandboxd {

// The unprivileged process: it puts the parts together, follows the launcher's catalog, and shuts down in
// order.
class Supervisor {
 public:
  // A private supervisor serves one connection, and ends with it.
  Supervisor(EventLoop& loop, std::unique_ptr<AuditLog> audit, bool is_private);

  // Gives the exit code.
  int run();

 private:
  void on_notice(wire::Notice::Kind kind, Packet packet);
  Result<> follow_catalog(const Packet& packet);
  void record_catalog();
  void follow_switches();
  void start_serving();
  void serve(const std::shared_ptr<Call>& call, rpc::Request request);
  void trim_heap_when_idle();
  void drain(Clock::duration patience);
  void stop_when_idle(Clock::time_point cancel_at);

  EventLoop& loop_;
  bool is_private_, is_serving_ = false, is_draining_ = false;
  int exit_code_ = 1;
  Catalog catalog_;
  std::unique_ptr<AuditLog> audit_;
  Volumes volumes_{loop_, *audit_, Fd(wire::kVolumeFolderFd)};
  HostSessionGroup session_group_{loop_};
  Admission admission_;
  LauncherLink link_;
  CatalogWatch catalog_watch_;
  RevisionWatch revision_watch_;
  HostPools pools_;

  Store store_;
  Layers layers_;
  Snapshots snapshots_{loop_, *audit_, Fd(wire::kSnapshotFolderFd)};
  DiskBudget disks_{loop_, snapshots_, volumes_};
  Fd control_folder_;
  ReplayGuard replay_guard_;
  Switches switches_;

  Metrics metrics_;
  Approvals approvals_;
  Jobs jobs_;
  Packages packages_;
  Intake intake_;

  SessionApi session_api_;
  JobApi job_api_;
  OperatorApi operator_api_;
  DaemonApi daemon_api_;
  AuditFeed audit_feed_;
  SnapshotApi snapshot_api_{catalog_, snapshots_, *audit_};
  VolumeApi volume_api_{catalog_, jobs_};
  Api api_;
  Server server_;
  Timer drain_timer_, trim_timer_;
};

}  // namespace sandboxd
