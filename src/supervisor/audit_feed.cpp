#include "supervisor/audit_feed.h"

#include "loop/log.h"

namespace sandboxd {

AuditFeed::AuditFeed(EventLoop& loop, AuditLog& log, const Catalog& catalog)
    : loop_(loop), log_(log), catalog_(catalog) {
  log_.when_written([this] {
    for (const auto& subscriber : subscribers_) {
      if (!subscriber->is_busy) advance(subscriber);
    }
  });
}

Checked<> AuditFeed::subscribe(const std::shared_ptr<Call>& call, std::uint64_t after, bool follows) {
  constexpr int kMostEach = 16;
  const auto caller_of = [](const auto& other) { return other->call->caller().uid; };
  if (std::ranges::count(subscribers_, call->caller().uid, caller_of) >= kMostEach) {
    return refuse(Reason::busy, "one caller can have " + std::to_string(kMostEach) + " subscriptions");
  }
  const auto subscriber = std::make_shared<Subscriber>(call, AuditReader(log_.folder(), after));
  if (follows) {
    call->answer({{"seq", log_.last_seq()}});
  } else {
    subscriber->last = log_.last_seq();
  }
  subscribers_.push_back(subscriber);
  call->when_abandoned([this, weak = std::weak_ptr(subscriber)] { subscribers_.remove(weak.lock()); });
  advance(subscriber);
  return {};
}

void AuditFeed::advance(const std::shared_ptr<Subscriber>& subscriber) {
  const std::uint64_t last = subscriber->last.value_or(log_.last_seq());
  subscriber->is_busy = subscriber->reader.seq() < last;
  if (subscriber->is_busy) {
    loop_.offload(
        subscriber->call->caller().uid, [&reader = subscriber->reader, last] { return reader.read(last); },
        [this, subscriber](Result<std::vector<Json>> events) { deliver(subscriber, std::move(events)); });
  } else if (subscriber->last) {
    subscriber->call->answer({{"seq", last}});
    subscribers_.remove(subscriber);
  }
}

void AuditFeed::deliver(const std::shared_ptr<Subscriber>& subscriber, Result<std::vector<Json>> events) {
  Call& call = *subscriber->call;
  if (!events) {
    log::warning("read the audit log: " + events.error().message);
    subscriber->is_busy = false;  // one that follows tries again at the next event
    if (!subscriber->last) return;
    call.refuse({Reason::unavailable, "read the audit log: " + events.error().message});
    subscribers_.remove(subscriber);
    return;
  }
  const bool sees_all = catalog_.is_admin(call.caller());
  for (Json& event : *events) {
    const bool is_own = event.contains("caller") && event["caller"].is_object() &&
                        event["caller"]["uid"] == call.caller().uid;
    if (sees_all || is_own) call.notify("audit.event", {{"event", std::move(event)}});
  }
  call.when_drained([this, weak = std::weak_ptr(subscriber)] {
    if (const auto waiting = weak.lock()) advance(waiting);
  });
}

}  // namespace sandboxd
