#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "wire/steps.h"

// Packets between the supervisor and the launcher. This is all that the supervisor can ask of root.
namespace sandboxd::wire {

// The supervisor's fds when it starts, after the standard three.
inline constexpr int kLauncherFd = 3;
inline constexpr int kApiFd = 4;  // the listening socket, or a private daemon's one connection
inline constexpr int kAuditFolderFd = 5;
inline constexpr int kStoreFolderFd = 6;
inline constexpr int kStateLockFd = 7;  // only held, so that no second daemon writes the log
inline constexpr int kLayerFolderFd = 8;
inline constexpr int kControlFolderFd = 9;
inline constexpr int kSnapshotFolderFd = 10;
inline constexpr int kVolumeFolderFd = 11;
// Each is the first of four folders, which hold the cells' cgroups: in the v2 hierarchy, and in those with
// the controllers of memory, processes and CPU.
inline constexpr int kJobCgroupsFd = 12, kSessionCgroupsFd = 16;

inline std::string cgroup_name(std::uint64_t cell) { return "cell-" + std::to_string(cell); }

struct CgroupLimits {
  std::uint64_t memory_mib = 0;
  std::uint64_t processes = 0;
  std::uint64_t millicpus = 0;
  // It then has its cgroup among the sessions', and running out of memory kills one process, not all.
  std::uint64_t is_session = 0;
  bool operator==(const CgroupLimits&) const = default;
};

struct Request {
  enum class Kind : std::uint64_t {
    serving,       // start-up is over
    alive,         // the event loop still turns
    open_realm,    // realm, revision
    close_realm,   // realm; the text says why
    make_cell,     // realm, cell, limits, disk_mib, gpus; the text lists datasets, each ended by a NUL.
                   // Ahead of them is one item, which may be empty, with blanks between its parts: a writable
                   // cell's image digest and the ids of its snapshots, then NAME=ID for each volume
    set_limits,    // cell, limits
    destroy_cell,  // cell; the text is empty, or a DiskOrder to keep its files
    order_disk,    // cell; the text is a DiskOrder
    restart_job,   // cell, job: a session's cell, which is empty, gets a new first process
    interrupt,     // cell: SIGINT for a session's first process
    attach_layer,  // cell; the text is the layer's key
    open_gate,     // revision; with the first fds of a GateOrder
    list_images,   // these two are answered with `catalog` or `not_reloaded`, and then `loaded`
    reload,        // as SIGHUP does
    probe_proxy,   // with a socket, which gets the proxy's /proc/PID/stat and is then the proxy's to close
    end_proxy,     // it hangs
    release_revision,  // revision: it has been replaced, and no job needs it
  };
  Kind kind{};
  std::uint64_t realm = 0;  // the supervisor numbers realms and cells
  std::uint64_t cell = 0;
  std::uint64_t revision = 0;  // the loader numbers each version of each policy
  CgroupLimits limits;
  std::uint64_t disk_mib = 0;
  std::uint64_t job = 0;   // stands for the cell in the new process's JobExit
  std::uint64_t gpus = 0;  // a bit for each of its policy's
};

// The text of a notice that reports a failure says why. It may hold any bytes.
struct Notice {
  enum class Kind : std::uint64_t {
    catalog,       // one fd: the configuration and policies in force, as JSON
    image_watch,   // one fd: an inotify instance on the image folder
    not_reloaded,  // the loader has failed, so the last catalog stays
    loaded,
    drain,         // finish the running jobs and exit
    ping,          // to be answered with `alive`
    realm_ready,   // fds: kExitsFd's peer, kLifeLockFd's file, the maker's and the template's stat file
    realm_failed,  // it makes no more cells; realm_gone follows
    realm_gone,
    cell_ready,   // the fds of CellFd, and a ReadyCell for its text
    cell_failed,  // could not be made or limited; cell_gone follows
    no_dataset,   // the same, where the job named a part that its dataset lacks
    limits_set,   // or the layer is attached
    restarted,    // as cell_ready, with the fds up to `refusals`
    interrupted,
    not_restarted,  // the cell lives on
    disk_report,    // the text is a MounterReport
    cell_gone,
  };
  Kind kind{};
  std::uint64_t id = 0;  // the realm or cell
};

struct ReadyCell {
  std::int64_t job_pid = 0;
  Stopwatch stopwatch;
};

struct CellFd {
  enum : std::uint8_t {
    input,
    output,
    errors,
    runner,     // frames to and from the process that will run the job
    refusals,   // the seccomp listener
    init,       // frames to and from init
    disk,       // the cell's root, for fstatfs
    killer,     // its cgroup.kill
    disk_file,  // of a writable cell, for fstat
    kCount,
  };
};

}  // namespace sandboxd::wire
