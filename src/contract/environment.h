#pragma once

#include <functional>
#include <memory>

#include "contract/catalog.h"

namespace sandboxd {

// The files of a writable cell at one instant: what differs from its base, or else from its image.
struct Snapshot {
  // One that would stand on so many takes in the changes of all but the lowest. Those are often the largest,
  // and shared by many.
  static constexpr std::size_t kLayersToMerge = 32, kLayersKept = 16;
  // Only merges that fail again and again lead here.
  static constexpr std::size_t kMaxLayers = 128;

  std::string id, policy, image_digest;
  std::string parent;                    // what its cell started from, which may be gone
  std::shared_ptr<const Snapshot> base;  // its parent, unless it was merged
  Classification classification{};
  ImageSettings settings;
  std::string memory_terms;  // empty unless it has a session's memory too

  // Its id, after those of all that it stands on.
  [[nodiscard]] std::vector<std::string> layers() const;
};

inline constexpr const char* kWithoutMemory =
    "its files still open, with `from_memory` false in a job, or `memory` false in a restore or a fork "
    "(--no-memory in sbx)";

// Among one caller's, by id or name.
using SnapshotFinder = std::function<Checked<std::shared_ptr<const Snapshot>>(const std::string& wanted)>;

// What a job on a writable filesystem starts from, and as whom.
struct Environment {
  const ImageListing* image = nullptr;  // its policy's
  std::shared_ptr<const Snapshot> from;
  std::string user;  // empty where the policy has only the user sandbox
  std::string folder;
  Variables variables;      // all but the job's own
  bool has_memory = false;  // it goes on with the variables and processes of `from`

  [[nodiscard]] const ImageSettings& settings() const { return from ? from->settings : image->settings; }
  // A relative one starts at the working folder.
  [[nodiscard]] std::string absolute(const std::string& path) const {
    return path.starts_with('/') ? path : folder + "/" + path;
  }
};

// Among those of a writable policy: by name, by digest, or as it is called in its registry.
Checked<const ImageListing*> find_image(const ActivePolicy& policy, const std::string& wanted);

// Whether a cell that has started from `from`, which may be null, can become a snapshot.
Checked<> check_may_save(const ActivePolicy& policy, const Snapshot* from, const char* field);

// Whether it can do so with its variables and processes.
Checked<> check_may_save_memory(const Job& job, const ActivePolicy& policy);
// A hash of all that running processes have been given and cannot be given anew. Only a session with the same
// terms can go on with them.
std::string memory_terms(const Job& job, const Policy& rules);

// These two are parts of resolve(). The first gives null under a read-only policy.
Checked<std::shared_ptr<const Environment>> grant_environment(const Job& job, const ActivePolicy& policy,
                                                              const SnapshotFinder& find_snapshot);
// Gives what the cell is to be told, which is nothing where it has only one user.
Checked<std::string> grant_user(const std::string& user, const ActivePolicy& policy);

}  // namespace sandboxd
