#include "commands/fleet/capacity.h"

#include <cmath>

namespace sandboxd::fleet {

void Capacity::set_offer(Offer offer) {
  const std::scoped_lock lock(mutex_);
  offer_ = std::move(offer);
  changed_.notify_all();
}

bool Capacity::offers(const std::string& policy) {
  const std::scoped_lock lock(mutex_);
  return !is_closed_ && offer_.policies.contains(policy);
}

void Capacity::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

std::size_t Capacity::free_places(const std::string& policy) {
  const auto limits = offer_.policies.find(policy);
  const Use& use = uses_[policy];
  if (limits == offer_.policies.end() || use.jobs >= limits->second.max_running || held_ >= kWhole) return 0;
  return std::clamp<std::size_t>((kWhole - held_) / use.last_share, 1, limits->second.max_running - use.jobs);
}

std::optional<Capacity::Grant> Capacity::await_grant(const std::string& policy, std::size_t backlog) {
  std::unique_lock lock(mutex_);
  const auto place = waiting_.insert(waiting_.end(), policy);
  const auto has_room = [this](const std::string& other) { return free_places(other) > 0; };
  changed_.wait(lock, [&] { return is_closed_ || std::ranges::find_if(waiting_, has_room) == place; });
  waiting_.erase(place);
  changed_.notify_all();
  if (is_closed_) return std::nullopt;
  if (backlog == 0) return Grant{};
  const std::size_t jobs = std::min(backlog, free_places(policy));
  return Grant{jobs, std::make_unique<Reservation>(*this, policy, jobs)};
}

std::unique_ptr<Capacity::Reservation> Capacity::reserve(const Claims& job) {
  const std::scoped_lock lock(mutex_);
  if (const auto limits = offer_.policies.find(job.policy); limits != offer_.policies.end()) {
    const Offer::PolicyLimits& usual = limits->second;
    // A checker's cell has the policy's usual limits.
    const double memory_mib =
        job.memory_mib.value_or(usual.memory_mib) + (job.has_checker ? usual.memory_mib : 0);
    const double share =
        std::max(job.cpus.value_or(usual.cpus) / offer_.cpus, memory_mib / offer_.memory_mib);
    // Each job has a thread and a connection, so there are never more than a thousand.
    uses_[job.policy].last_share =
        static_cast<std::uint64_t>(std::ceil(std::clamp(share, 0.001, 1.0) * kWhole));
  }
  return std::make_unique<Reservation>(*this, job.policy, 1);
}

Capacity::Reservation::Reservation(Capacity& capacity, const std::string& policy, std::size_t jobs)
    : capacity_(capacity), policy_(policy), jobs_(jobs), share_(jobs * capacity.uses_[policy].last_share) {
  capacity_.uses_[policy_].jobs += jobs_;
  capacity_.held_ += share_;
}

Capacity::Reservation::~Reservation() {
  const std::scoped_lock lock(capacity_.mutex_);
  capacity_.uses_[policy_].jobs -= jobs_;
  capacity_.held_ -= share_;
  capacity_.changed_.notify_all();
}

}  // namespace sandboxd::fleet
