#pragma once

#include <cstdint>

#include "wire/steps.h"

// What the processes of a realm exchange while they make a cell. The runner's native module includes this
// too, so it uses nothing from the C++ library.
namespace sandboxd::wire {

// A realm has this many host uids. Its root takes the first, and each cell a pair.
inline constexpr std::uint32_t kRealmUids = 4096;
inline constexpr std::uint32_t kCellSlots = (kRealmUids / 2) - 1;
constexpr std::uint32_t job_uid(std::uint64_t slot) { return static_cast<std::uint32_t>((2 * slot) + 2); }
constexpr std::uint32_t init_uid(std::uint64_t slot) { return job_uid(slot) + 1; }

// A writable cell, and any under gVisor, also has a range of host uids for its users. These ranges lie above
// all realms' and below 2^31, and a realm maps them to themselves.
inline constexpr std::uint32_t kCellUids = 65'536, kFirstCellUid = 0x7401'0000, kCellUidRanges = 3000;
inline constexpr std::uint32_t kSandboxUid = 1000;

enum class Users : std::uint64_t { of_read_only, sandbox, any };
// Of root in a cell: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE, SETFCAP.
inline constexpr std::uint32_t kRootsCapabilities = 0x8000'04fb;

// How many files and folders each MiB of a cell's disk allows.
inline constexpr std::uint64_t kFilesPerMib = 256;

// The realm's root folder, from which each cell's is put together.
inline constexpr const char* kImageFolder = "/image";
inline constexpr const char* kStagingFolder = "/cell";
inline constexpr const char* kRuntimeFolder = "/.sandboxd";  // at the same path in a cell
inline constexpr const char* kLayerFolder = "/.sandboxd/packages";
inline constexpr const char* kKeeperProgram = "/.sandboxd/keeper";
inline constexpr const char* kBytecodeFolder = "/.sandboxd/sandboxd_runner/__pycache__";
inline constexpr const char* kFilterFile = "/.sandboxd/filter.bpf";
inline constexpr const char* kAuthoritiesInWritableCell = "/dev/shm/.sandboxd-ca.pem";  // in no snapshot

// A policy with GPUs has a second revision, for the cells that are granted some. Its realm has each node and
// file of theirs in kGpuPartsFolder, by number. Each item of kGpuPlacesFile has three lines: a mask of the
// GPUs that it is for, its place in a cell, and its path in the realm or else the target of a link.
inline constexpr std::uint64_t kWithGpus = std::uint64_t{1} << 62U, kMaxGpus = 64;
inline constexpr const char* kGpuPartsFolder = "/gpu";
inline constexpr const char* kDriverFolder = "/.sandboxd/gpu";
inline constexpr const char* kGpuPlacesFile = "/.sandboxd/gpu/places.txt";

// The fds of the cell maker and of the template, after the standard three.
inline constexpr int kRealmFd = 3;           // to the launcher
inline constexpr int kExitsFd = 4;           // to the supervisor; only the cell maker reads it
inline constexpr int kLifeLockFd = 5;        // the cell maker's: a file that it keeps locked until it dies
inline constexpr int kForksFd = 5;           // the template's, from each init
inline constexpr int kChildSignalsFd = 254;  // the template's, for SIGCHLD
// The one extra fd that a job's interpreter holds, high enough to be out of its way.
inline constexpr int kRunnerFd = 255;

// As a second argument of exit_group, this makes the call wait on the filter's listener. The supervisor then
// has the exit code before the kernel has taken the process apart, which takes longer than a small job.
inline constexpr std::uint64_t kHeldExit = 0x7362'7865'7869'7421;

// To the launcher, on the realm's socket or a cell's. The text of `failed` names the step.
struct Report {
  enum class Kind : std::uint32_t {
    failed,
    needs_uids,
    template_ready,
    init_ready,
    job_ready,
    layer_attached
  };
  Kind kind{};
  std::int32_t error = 0;
  Stopwatch stopwatch;  // of job_ready
};

// The fds of init_ready: init's pidfd, the Landlock rules, then those of CellFd up to `disk`, without the
// seccomp listener. That comes with job_ready.
inline constexpr std::uint32_t kInitReadyFds = 8;

// The launcher's answer to needs_uids.
struct UidsMapped {
  std::uint32_t first = 0;
};

// What a cell tells its programs of its limits.
struct ShownLimits {
  std::uint64_t memory_mib = 0, processes = 0, millicpus = 0;

  [[nodiscard]] constexpr std::uint64_t cpu_count() const { return (millicpus + 999) / 1000; }
};

// Launcher to cell maker. Its fds: the cell's socket, the cgroup files, any writable root, then the volumes
// and datasets. Its text: their places, as volumes/NAME and data/NAME, each ended by a NUL. For a restart,
// its fds are those of a ForkOrder. For a layer, they are a socket for the report, init's pidfd, and the
// mount.
struct CellOrder {
  enum class Kind : std::uint64_t { make, restart, attach_layer };
  std::uint64_t cell = 0;
  std::uint64_t slot = 0;
  std::uint64_t disk_mib = 0;
  ShownLimits limits;
  std::uint64_t cgroup_files = 0;
  Stopwatch stopwatch;
  Kind kind{};
  std::uint64_t first_uid = 0;  // of its range, if it has one
  std::uint64_t gpus = 0;
};

// Init, or for a restart the cell maker, to template.
struct ForkOrder {
  enum Fd : std::uint8_t { reports, init_pidfd, landlock, input, output, errors, runner, first_cgroup_file };
  static constexpr int kMaxFds = first_cgroup_file + 4;
  std::uint64_t cell = 0;
  std::uint64_t slot = 0;
  Stopwatch stopwatch;
  std::uint64_t is_restart = 0;
  std::uint64_t first_uid = 0;
  // From a guest's agent. In place of init's pidfd it has the cell's root, and no use for the Landlock rules.
  std::uint64_t is_in_guest = 0;
};

// Template to supervisor.
struct JobExit {
  std::uint64_t cell = 0;
  std::int64_t wait_status = 0;
  std::int64_t monotonic_ns = 0;
};

}  // namespace sandboxd::wire
