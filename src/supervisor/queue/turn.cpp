#include "supervisor/queue/turn.h"

namespace sandboxd {

Demand Turn::demand() const {
  Demand rest = whole_;
  rest.memory_mib -= held_mib_;
  rest.queued_bytes = 0;
  rest.volumes.clear();
  rest.gpus = {};
  rest.kind = Demand::Kind::call;
  return rest;
}

Checked<> Turn::check_room() const {
  return grant_ ? Checked<>{} : admission_.check_beside_sessions(demand());
}

void Turn::request() {
  if (!is_resting()) return;
  admission_.enqueue(ticket_.emplace(admission_.new_ticket()), demand(), [this](Grant grant) {
    ticket_.reset();
    grant_ = std::move(grant);
    on_granted_();
  });
}

void Turn::withdraw() {
  if (ticket_) admission_.withdraw(*ticket_, demand());
  ticket_.reset();
}

void Turn::rest(std::uint64_t held_mib) {
  withdraw();
  held_mib_ = std::min(held_mib, whole_.memory_mib);
  hold_ = held_mib_ > 0 ? admission_.hold_for_session(held_mib_) : Reservation();
  grant_.reset();
}

Reservation Turn::take_memory() {
  return Reservation(
      [held = std::move(hold_), granted = grant_ ? std::move(grant_->memory) : Reservation()] {});
}

}  // namespace sandboxd
