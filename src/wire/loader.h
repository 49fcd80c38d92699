#pragma once

#include <cstdint>

#include "wire/guest.h"
#include "wire/launcher.h"
#include "wire/realm.h"

// Packets from the loader, which parses the operator's files, to the launcher, which opens them for it.
namespace sandboxd::wire {

// The loader's fds when it starts, after the standard three.
inline constexpr int kLoaderSocketFd = 3;
inline constexpr int kLoaderStateFd = 4;  // what the last loader left, or an empty file

// All that the launcher knows of a policy's numbers.
struct RevisionLimits {
  enum class Layers : std::uint64_t { none, no_exec, exec };

  std::uint64_t revision = 0;
  CgroupLimits ceilings;
  std::uint64_t max_disk_mib = 0;
  Layers layers{};  // how its packages may be mounted
  Users users{};
  std::uint64_t has_snapshots = 0;
  Runtime runtime{};
  std::uint64_t max_gpus = 0;
};

struct LoaderReport {
  enum class Kind : std::uint64_t {
    open_file,  // the text is a path; each of these two is answered with an OpenedFile
    open_link,  // the link itself, only to be read
    info,       // the text is a line for the log
    warning,
    error,
    revision,  // a policy in force: `limits`, the fds of RevisionFd, and its image's folder for the text
    done,      // the fds of DoneFd, and egress.ca_file for the text
    failed,    // nothing can be served; the text says why
  };
  // The lists have a NUL after each item. Those of the last four are NAME=PATH, or for volumes NAME=MIB.
  enum RevisionFd : std::uint8_t {
    policy,
    filter,
    warm_up,
    gpu_places,
    gpu_parts,  // each a path, or the number of a device
    runtime_path,
    arguments,
    variables,
    datasets,
    secrets,
    images,
    volumes,
    kRevisionFds
  };
  enum DoneFd : std::uint8_t { catalog, state, config, kDoneFds };

  Kind kind{};
  RevisionLimits limits;
};

// With the fd, unless there is an error.
struct OpenedFile {
  std::int64_t error = 0;
};

}  // namespace sandboxd::wire
