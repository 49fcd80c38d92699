#include "supervisor/host/native_cell.h"

#include <sys/socket.h>

#include "base/loop/log.h"
#include "supervisor/host/output_reader.h"

namespace sandboxd {

void NativeCell::on_prepared(CellSpec spec) {
  processes_ = std::make_unique<CellProcesses>(
      loop(), handle(), std::move(spec),
      CellProcesses::Events{.lost = [this](Ending ending) { raise_lost(std::move(ending)); },
                            .killed = [this] { raise_killed(); },
                            .is_shut = [this] { return shut_gate(); }});
}

void NativeCell::kill() {
  if (is_collecting_) ::shutdown(handle().init_socket(), SHUT_RDWR);
  if (processes_) processes_->kill();
}

void NativeCell::collect(CollectOrder order, std::function<void(Result<>)> done) {
  is_collecting_ = true;
  std::ignore = handle().kill();  // a held exit need not keep its memory meanwhile
  const std::string folder = plan().environment ? plan().environment->folder : "";
  loop().offload_apart([init = handle().init_socket(), folder,
                        order = std::move(order)] { return read_outputs(init, folder, order); },
                       std::move(done));
}

void NativeCell::save(const SaveOrder& order, SaveOrder::Done done) {
  processes_->drop_helpers();
  handle().save(order, std::move(done));
}

CellCounters NativeCell::counters() {
  CellCounters all = host_counters();
  all.memory_kills += own_memory_kills_;
  return all;
}

// Under cgroup v1 each socket gets some buffers whatever the limit, so many sockets can pass it. No one
// process owns them, so all are killed. A session keeps its files.
void NativeCell::enforce_memory_limit() {
  if (!processes_->is_live() || handle().meter().unlimited_socket_bytes() < kMiB) return;
  const std::uint64_t held_bytes = memory_bytes();
  if (held_bytes <= plan().limits.whole(Limit::memory_mib) * kMiB) return;
  own_peak_bytes_ = std::max(own_peak_bytes_, held_bytes);
  ++own_memory_kills_;
  log::if_failed(handle().kill());
}

}  // namespace sandboxd
