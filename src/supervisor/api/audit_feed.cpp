#include "supervisor/api/audit_feed.h"

#include "base/codec/json.h"
#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// The lines go out as they are, so each must be JSON.
std::string without_damaged(std::string_view lines) {
  std::string sound;
  for (const std::string& line : split(lines, '\n')) {
    if (Json::accept(line)) sound.append(line) += '\n';
  }
  return sound;
}

}  // namespace

AuditFeed::AuditFeed(EventLoop& loop, AuditLog& log, const Catalog& catalog)
    : loop_(loop), log_(log), catalog_(catalog) {
  log_.when_written([this] {
    for (const auto& subscriber : subscribers_) {
      if (!subscriber->is_busy) advance(subscriber);
    }
  });
}

std::vector<Method> AuditFeed::methods() {
  return {{"audit.subscribe", std::bind_front(&AuditFeed::subscribe, this), {"after", "follow", "filter"}}};
}

Checked<> AuditFeed::subscribe(const Asked& asked) {
  constexpr int kMaxEach = 16;
  const std::shared_ptr<Call>& call = asked.call;
  std::ignore = log_.catch_up();  // restores a file that has been removed
  const std::uint64_t after =
      TRY(asked.params["after"].whole(0, kMaxOffset, static_cast<double>(log_.last_seq())));
  const bool follows = TRY(asked.params["follow"].flag(true));
  EventFilter filter = TRY(EventFilter::parse(asked.params["filter"]));
  const auto caller_of = [](const auto& other) { return other->call->caller().id(); };
  if (std::ranges::count(subscribers_, call->caller().id(), caller_of) >= kMaxEach) {
    return refuse(Cause::too_many_requests,
                  "one caller can have " + std::to_string(kMaxEach) + " subscriptions");
  }
  const auto subscriber =
      std::make_shared<Subscriber>(call, AuditReader(log_.folder(), after), std::move(filter));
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
    const Caller& caller = subscriber->call->caller();
    const auto pick = [&from = *subscriber, last, own = caller.id(),
                       sees_all = catalog_.is_admin(caller)]() -> Result<std::string> {
      std::string lines;
      TRY(from.reader.read(last, [&](const EventLine& event) {
        if (sees_all || (event.uid == own.uid && event.name == own.name)) from.filter.pass(event, lines);
      }));
      return without_damaged(lines);
    };
    loop_.offload(caller.worker_key(), pick,
                  [this, subscriber](Result<std::string> lines) { deliver(subscriber, std::move(lines)); });
  } else if (subscriber->last) {
    subscriber->call->answer({{"seq", last}});
    subscribers_.remove(subscriber);
  }
}

void AuditFeed::deliver(const std::shared_ptr<Subscriber>& subscriber, Result<std::string> lines) {
  Call& call = *subscriber->call;
  if (!lines) {
    log::warning("read the audit log: " + lines.error().message);
    subscriber->is_busy = false;  // one that follows tries again at the next event
    if (!subscriber->last) return;
    call.refuse({Cause::audit_failed, "read the audit log: " + lines.error().message});
    subscribers_.remove(subscriber);
    return;
  }
  call.notify_each("audit.event", "event", *lines);
  call.when_drained([this, weak = std::weak_ptr(subscriber)] {
    if (const auto waiting = weak.lock()) advance(waiting);
  });
}

}  // namespace sandboxd
