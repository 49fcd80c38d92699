#pragma once

#include <functional>
#include <memory>

#include "supervisor/cell/cell.h"
#include "supervisor/run/feed.h"
#include "supervisor/store/artifacts.h"
#include "supervisor/store/disk_budget.h"

namespace sandboxd {

// Where the files of one job or session are kept, and whose they are.
struct Storage {
  DiskBudget& disks;
  Snapshots& snapshots;
  Volumes& volumes;
  const Caller& owner;
  const std::string& job;
};

// What work holds now, and the CPU time that it has used so far.
struct LiveUse {
  Clock::duration cpu{};
  std::uint64_t memory_bytes = 0, disk_bytes = 0;

  [[nodiscard]] Json to_json() const {
    return {{"memory_bytes", memory_bytes}, {"disk_bytes", disk_bytes}, {"cpu_ms", in_ms(cpu)}};
  }
};

// What is done in a cell for a job or session, once the queue has admitted it. Destroying this gives back
// the cell and the share of the host.
class Work {
 public:
  struct Order {
    CallerId caller;
    const Plan* plan = nullptr;  // it must outlive the work
    std::shared_ptr<CellPool> pool;
    std::function<ArtifactPlace()> artifact_place;  // needed only if the plan has outputs
    Storage storage;
  };
  struct Events {
    std::function<void(bool is_fresh)> started;
    std::function<void()> ready;  // a session takes requests
    std::function<void(const std::optional<std::string>& path)> wants_upload;
    std::function<void(Stream stream, std::string_view bytes)> output;  // optional
    std::function<void(const char* type, Json facts)> audit;
    std::function<void(const InstallRequest& request)> install;  // of a session
    std::function<void(Outcome outcome)> ended;
  };

  Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  virtual ~Work() = default;

  // The first cause wins. `ended` follows.
  virtual void stop(Ending ending) = 0;
  // For job.write.
  virtual Checked<> write(UploadPiece piece) = 0;
  [[nodiscard]] virtual LiveUse live_use() const = 0;
};

inline std::unexpected<Refusal> has_no_cell_yet() {
  return refuse(Cause::unexpected_upload, "the job has no cell yet; wait for its job.upload notification",
                "/id");
}

}  // namespace sandboxd
