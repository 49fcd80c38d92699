#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/sys/reservation.h"
#include "supervisor/cell/process.h"

namespace sandboxd {

// What a cell has used and met since it was prepared. These only grow, so a difference measures one run.
struct CellCounters {
  std::chrono::microseconds cpu{};
  std::uint64_t memory_kills = 0, refused_processes = 0;
  Denials denials;
};

// The kernel charges memory in batches, so a cell at its limit may show a little less.
inline bool has_reached(std::uint64_t peak_bytes, std::uint64_t limit_mib) {
  return (peak_bytes >> 20U) + 4 >= limit_mib;
}

struct DiskUse {
  std::uint64_t bytes = 0;
  std::uint64_t unwritten_bytes = 0;  // the part that has not yet reached the host's disk
};

struct CollectOrder {
  std::vector<std::string> globs;
  std::uint64_t limit_bytes = 0;
  // Gets each frame from `artifact` to `collected`, on a worker thread. None of them can be trusted.
  std::function<Result<>(wire::Frame kind, const std::string& payload)> take;
};

struct SaveOrder {
  // Gives whether the snapshots were merged.
  using Done = std::function<void(Result<bool>)>;
  static constexpr int kMemoryFailed = -1;  // as an error's code

  std::string snapshot;
  // With a size, the snapshot also takes in all but the lowest of those that the cell stands on.
  std::uint64_t merged_mib = 0;
  bool has_memory = false;  // only of a cell that goes on, and whose plan allows it
};

// From a session's pip, whose text cannot be trusted.
struct InstallRequest {
  // With the path of an archive of wheels, which need stay only meanwhile. The cell may be gone by then.
  using Answer = std::function<void(const Checked<std::string>& archive)>;

  std::string text;
  Answer answer;
};

// A never-used sandbox, of whatever kind. All that crosses this interface is a message or a run of bytes, so
// one byte stream could carry it. Destroying the object destroys the sandbox; its processes must go first.
class Cell {
 public:
  struct Events {
    std::function<void()> ready;
    // It is of no more use. If it has processes, they still end, once it is killed.
    std::function<void(Ending ending)> lost;
    std::function<void()> killed;  // its processes are being ended; this may be raised from within kill()
    std::function<void(const char* type, Json facts)> audit;
    std::function<void(const InstallRequest& request)> install;  // only where the plan has installs
  };

  Cell() = default;
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  virtual ~Cell() = default;

  // Gives it the limits, packages and network of its plan. `ready` may be raised before this returns.
  virtual void prepare(Events events) = 0;
  // The first process must be started when the cell is ready, and the others once that one is. When the
  // first ends, all others have.
  virtual std::unique_ptr<CellProcess> start(const ProcessOrder& order, CellProcess::Listener& listener) = 0;

  // One at a time, and `call` must stay until it is done. Gives the payload of a `file_done` frame. An
  // error's code is the file's errno, or 0 for a fault of ours. kill() drops a transfer without a word.
  virtual void transfer(const FileCall& call, std::function<void(Result<std::string>)> done) = 0;
  // Once the first process has ended. The cell must stay until it is done.
  virtual void collect(CollectOrder order, std::function<void(Result<>)> done) = 0;
  // The last thing that a writable cell does, once its first process has ended. Its files then are this
  // snapshot's.
  virtual void save(const SaveOrder& order, SaveOrder::Done done) = 0;
  // As save(), but of one instant while the cell runs. Only one may be under way, and the cell must stay
  // until it is done.
  virtual void snapshot(const SaveOrder& order, SaveOrder::Done done) = 0;
  // Should the daemon crash, its files stay under the name that this snapshot has while it is live.
  virtual void keep_after_crash(const std::string& snapshot) = 0;
  // Ends every process, or breaks off a collection.
  virtual void kill() = 0;

  // These come from the host's kernel, never from inside.
  virtual CellCounters counters() = 0;
  // These three only grow. The first is also among the counters.
  [[nodiscard]] virtual std::chrono::microseconds cpu_time() const = 0;
  // For which it wanted a CPU and had none, where the kernel tells.
  [[nodiscard]] virtual std::optional<std::chrono::microseconds> cpu_wait_time() const = 0;
  // The part of that for which it was held back by its own limit of CPUs.
  [[nodiscard]] virtual std::chrono::microseconds throttled_time() const = 0;
  // Without the cache that the kernel can take back.
  [[nodiscard]] virtual std::uint64_t memory_bytes() const = 0;
  [[nodiscard]] virtual std::uint64_t peak_memory_bytes() const = 0;
  [[nodiscard]] virtual bool is_disk_full() const = 0;
  [[nodiscard]] virtual DiskUse disk_use() const = 0;
  // Whether a session has threads or processes besides its own helpers.
  [[nodiscard]] virtual bool has_background_work() const = 0;
  // To be called often while it runs. Kills for memory where the kernel would let it pass its limit.
  virtual void enforce_memory_limit() = 0;

  // A session then gets a CPU only when no other session wants one.
  virtual void set_yielding(bool is_yielding) = 0;
  // It will not be measured for a while, so what only makes that quick can go.
  virtual void rest() = 0;

  // How often a session's variables have been lost with their interpreter.
  [[nodiscard]] virtual std::uint64_t lost_interpreters() const = 0;
  // What a session has printed outside any run, since this was last asked.
  virtual std::string take_background_output() = 0;

  // Holds `memory` past the end of this object, until the host really has it back.
  virtual void keep_until_gone(Reservation memory) = 0;
};

// Where the cells of one policy come from.
class CellPool {
 public:
  virtual ~CellPool() = default;

  // The cell may still be being made. `plan` must outlive it.
  virtual std::unique_ptr<Cell> take(const Plan& plan) = 0;
  // Replaces what has been taken, a moment later, so that a caller who is reading a result is not delayed.
  virtual void refill_soon() = 0;
};

class CellPools {
 public:
  virtual ~CellPools() = default;

  // `policy` may have been replaced since, if its job has waited for approval.
  virtual std::shared_ptr<CellPool> of(const std::shared_ptr<const ActivePolicy>& policy) = 0;
  // For daemon.stats.
  [[nodiscard]] virtual Json stats() const = 0;
};

}  // namespace sandboxd
