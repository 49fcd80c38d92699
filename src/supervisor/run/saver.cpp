#include "supervisor/run/saver.h"

#include "base/sys/files.h"

namespace sandboxd {

void Saver::promise() {
  if (plan_.job.save_as.empty() || promised_) return;
  promised_ = Snapshots::draft(storage_.owner, storage_.job, plan_, plan_.job.save_as);
  promise_ = storage_.snapshots.promise(*promised_);
  cell_.keep_after_crash(promised_->id());
}

Checked<> Saver::snapshot(const SnapshotCall& call, Done done) {
  if (call.has_memory) TRY(check_may_save_memory(plan_.job, *plan_.policy));
  TRY(check_may_save(*plan_.policy, plan_.environment ? plan_.environment->from.get() : nullptr, "/id"));
  const std::uint64_t bytes = cell_.disk_use().bytes + (call.has_memory ? cell_.memory_bytes() : 0);
  // It must leave the room that the session's own end needs.
  TRY(storage_.snapshots.check_room(storage_.owner.id(), *plan_.policy,
                                    {.bytes = plan_.job.save_as.empty() ? 0 : 2 * bytes}));
  room_to_copy_ = TRY(storage_.disks.reserve(bytes));
  Snapshots::Draft draft = Snapshots::draft(storage_.owner, storage_.job, plan_, call.name);
  if (call.has_memory) draft.record.snapshot->memory_terms = memory_terms(plan_.job, plan_.policy->rules);
  SaveOrder order = order_for(draft);
  order.has_memory = call.has_memory;
  cell_.snapshot(order, keep(std::move(draft), std::move(done)));
  return {};
}

void Saver::save(Done done) {
  promise();
  if (!promised_) return;
  const Snapshots::Draft draft = *promised_;
  const SaveOrder order = order_for(draft);
  cell_.save(order, keep(draft, std::move(done)));
}

// A merge also copies each folder of the image that has been renamed, so it gets room to spare if there is
// any.
SaveOrder Saver::order_for(const Snapshots::Draft& draft) {
  const auto of_layers = storage_.snapshots.bytes_to_merge(draft);
  if (!of_layers) return {draft.id()};
  const std::uint64_t least_mib = ((*of_layers + cell_.disk_use().bytes) / kMiB) + 16;
  for (const std::uint64_t mib : {least_mib + plan_.limits.whole(Limit::disk_mib), least_mib}) {
    auto room = storage_.disks.reserve(mib * kMiB);
    if (!room) continue;
    room_to_merge_ = std::move(*room);
    return {draft.id(), mib};
  }
  return {draft.id()};
}

SaveOrder::Done Saver::keep(Snapshots::Draft draft, Done done) {
  return [this, draft = std::move(draft), done = std::move(done)](const Result<bool>& is_merged) {
    room_to_copy_.reset();
    room_to_merge_.reset();
    if (!is_merged) {
      const bool is_of_memory = is_merged.error().code == SaveOrder::kMemoryFailed;
      return done(
          refuse(is_of_memory ? Cause::memory_not_saved : Cause::storage_failed, is_merged.error().message));
    }
    storage_.snapshots.add(draft, *is_merged, [id = draft.id(), done](const Checked<>& added) {
      done(added ? Checked<std::string>(id) : std::unexpected(added.error()));
    });
  };
}

}  // namespace sandboxd
