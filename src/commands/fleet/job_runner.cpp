#include "commands/fleet/job_runner.h"

#include <thread>

#include "base/codec/crypto.h"
#include "base/loop/log.h"

namespace sandboxd::fleet {
namespace {

constexpr const char* kLossesHeader = "Sbx-Losses";
constexpr const char* kPassedByHeader = "Sbx-Passed-By";
constexpr std::size_t kMaxWorkersTried = 5;

std::string summary_of(const Json& answer) {
  if (answer.contains("result")) return answer["result"]["status"];
  return is_replay(answer) ? "its nonce is spent here" : error_detail(answer, "reason");
}

}  // namespace

// It is $JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.DELIVERIES.SEQUENCE.SEQUENCE.TIME.BACKLOG[.TOKEN].
std::optional<DeliveryInfo> DeliveryInfo::read(const std::string& subject) {
  const std::vector<std::string> parts = split(subject, '.');
  if (!subject.starts_with("$JS.ACK.") || (parts.size() != 9 && parts.size() < 11)) return std::nullopt;
  const std::size_t first = parts.size() == 9 ? 4 : 6;
  return DeliveryInfo{leading_number(parts[first]).value_or(1), leading_number(parts[first + 4]).value_or(0)};
}

std::optional<Delivery> JobRunner::accept(const Message& message, const std::string& policy,
                                          const DeliveryInfo& info) {
  Delivery delivery{.policy = policy, .content = Content::of(message)};
  // Not the id in the subject, which could be another job's.
  delivery.id = delivery.content.object.empty() ? sha256(delivery.content.body) : delivery.content.object;
  {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string>& ack_subjects = held_[delivery.id];
    ack_subjects.push_back(message.reply());
    if (ack_subjects.size() > 1) return std::nullopt;
  }
  const std::uint64_t earlier = leading_number(message.header(kLossesHeader)).value_or(0);
  delivery.losses = std::min<std::uint64_t>(earlier, context_.max_losses) + info.deliveries - 1;
  delivery.passed_by = split(message.header(kPassedByHeader).substr(0, 512), ',');
  if (const Result<> opened = open(message, delivery); !opened) {
    const Error& error = opened.error();
    delivery.fault = {error.code == ENOTCONN ? Attempt::Kind::lost : Attempt::Kind::settled,
                      error.code == 0 ? error_answer({Cause::invalid_message, error.message})
                                      : error_answer("read the job", error)};
  }
  delivery.claims.policy = policy;
  delivery.reservation = context_.capacity.reserve(delivery.claims);
  return delivery;
}

Result<> JobRunner::open(const Message& message, Delivery& delivery) const {
  TRY(check_version(message));
  Result<Json> envelope = parse_json(TRY(delivery.content.unpack(context_.objects)), nullptr, 2);
  if (!envelope) return fail("the envelope is not valid JSON: " + envelope.error().message);
  Checked<Claims> claims = Claims::read(*envelope);
  if (!claims) return fail(claims.error().message);
  if (claims->policy != delivery.policy) {
    return fail("the job is for policy " + in_quotes(claims->policy) + ", but was queued for " +
                in_quotes(delivery.policy));
  }
  delivery.envelope = std::move(*envelope);
  delivery.claims = std::move(*claims);
  return {};
}

Attempt JobRunner::attempt(Delivery& delivery) const {
  if (delivery.losses >= context_.max_losses) {
    return {Attempt::Kind::settled,
            error_answer({Cause::fleet_failed, "the job was lost " + std::to_string(delivery.losses) +
                                                   " times by the workers that took it; see their logs"})};
  }
  if (delivery.fault) return std::move(*delivery.fault);
  if (!context_.capacity.offers(delivery.policy)) {
    return {Attempt::Kind::deferred, error_answer({Cause::fleet_failed})};
  }
  const bool is_passed = std::ranges::count(delivery.passed_by, context_.worker) > 0;
  if (is_passed && has_other_worker(delivery)) return {Attempt::Kind::try_elsewhere};
  Attempt tried = context_.daemon.run(std::move(delivery.envelope), delivery.claims);
  if (tried.kind != Attempt::Kind::try_elsewhere) return tried;
  if (!is_passed) delivery.passed_by.push_back(context_.worker);
  if (is_passed || !has_other_worker(delivery)) tried.kind = Attempt::Kind::settled;
  return tried;
}

bool JobRunner::has_other_worker(Delivery& delivery) const {
  if (delivery.passed_by.size() >= kMaxWorkersTried || moment_now() > delivery.claims.deadline) return false;
  delivery.reservation.reset();
  const Result<Inbox> inbox = context_.nats.open_inbox();
  if (!inbox ||
      !context_.nats.publish(context_.layout.roll_call(delivery.policy), {}, {}, inbox->prefix + "here")) {
    return true;
  }
  const auto until = std::chrono::steady_clock::now() + 1s;
  while (const auto answer = inbox->next(until)) {
    if (answer->body().empty() || std::ranges::count(delivery.passed_by, answer->body()) > 0) continue;
    // Or the job would spin here while the others are busy.
    std::this_thread::sleep_for(250ms);
    return true;
  }
  return !context_.nats.is_connected();
}

void JobRunner::run(Delivery delivery) {
  const Result<StoredMessage> earlier =
      last_message(context_.nats, context_.layout.results_stream(), context_.layout.result(delivery.id));
  Attempt tried{Attempt::Kind::settled};
  if (delivery.fault || (!earlier && earlier.error().code == kNoSuchMessage)) {
    tried = attempt(delivery);
  } else if (!earlier) {
    tried = {Attempt::Kind::deferred, error_answer("look for a result", earlier.error())};
  }

  Result<> done;
  std::vector<std::string> ack_subjects;
  if (tried.kind == Attempt::Kind::settled) {
    if (!tried.answer.is_null()) done = store(delivery, std::move(tried.answer));
    ack_subjects = release(delivery.id);
  } else {
    if (!tried.answer.is_null()) {
      log::info("job " + delivery.id + " goes back to the queue: " + summary_of(tried.answer));
    }
    if (tried.kind == Attempt::Kind::lost) ++delivery.losses;
    // Until the daemon is next asked for its offer.
    if (tried.kind != Attempt::Kind::try_elsewhere) context_.capacity.set_offer({});
    // First, since the job may come straight back.
    ack_subjects = release(delivery.id);
    done = requeue(delivery);
  }
  if (!done) return log::warning("job " + delivery.id + " will be delivered again: " + done.error().message);
  for (const std::string& subject : ack_subjects) log::if_failed(context_.nats.publish(subject, "+ACK"));
}

// The next job starts meanwhile, unless the result is large or refused: results must not pile up here.
Result<> JobRunner::store(Delivery& delivery, Json answer) const {
  const std::string& id = delivery.id;
  std::string text = result_message(id, context_.worker, std::move(answer));
  if (text.size() <= context_.nats.max_body_bytes()) delivery.reservation.reset();
  for (bool is_first = true;; is_first = false) {
    const Result<Content> content = Content::pack(text, context_.nats.max_body_bytes(), context_.objects);
    if (!content && content.error().code != ENOTCONN) {
      text = result_message(id, context_.worker, error_answer("store the result", content.error()));
      continue;
    }
    Headers headers = content.value_or(Content()).headers();
    headers[kLastOfSubject] = "0";
    const Result<Json> stored = content
                                    ? context_.nats.call(context_.layout.result(id), content->body, headers)
                                    : std::unexpected(content.error());
    if (stored || stored.error().code == kSubjectIsTaken) return {};
    if (is_readable(context_.abort_fd)) return std::unexpected(stored.error());
    if (!delivery.reservation) delivery.reservation = context_.capacity.reserve(delivery.claims);
    if (is_first) log::warning("the result of job " + id + " is not stored yet: " + stored.error().message);
    std::this_thread::sleep_for(1s);
  }
}

// As a new message: a negative acknowledgement would count as a delivery that came to nothing.
Result<> JobRunner::requeue(const Delivery& delivery) const {
  const Content content =
      delivery.content.object.empty()
          ? TRY(Content::pack(delivery.content.body, context_.nats.max_body_bytes(), context_.objects))
          : delivery.content;
  Headers headers = content.headers();
  headers[kLossesHeader] = std::to_string(delivery.losses);
  for (const std::string& worker : delivery.passed_by) headers[kPassedByHeader] += worker + ",";
  TRY(context_.nats.call(context_.layout.job(delivery.policy, delivery.id), content.body, headers));
  return {};
}

std::vector<std::string> JobRunner::release(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return std::move(held_.extract(id).mapped());
}

void JobRunner::keep_alive() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, ack_subjects] : held_) {
    for (const std::string& subject : ack_subjects) std::ignore = context_.nats.publish(subject, "+WPI");
  }
}

bool JobRunner::is_idle() {
  const std::scoped_lock lock(mutex_);
  return held_.empty();
}

}  // namespace sandboxd::fleet
