#include <poll.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/codec/crypto.h"
#include "base/loop/event_loop.h"
#include "base/loop/log.h"
#include "base/sys/process.h"
#include "commands/common/gateway_url.h"
#include "commands/fleet/commands.h"
#include "commands/fleet/job_runner.h"
#include "contract/field.h"

namespace sandboxd::fleet {
namespace {

// A request for jobs cannot be taken back, so this is also how long a worker takes to stop asking.
constexpr auto kMaxPull = 1s;
constexpr auto kOfferInterval = 1s;

std::string new_worker_name() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  const bool is_named = ::gethostname(host.data(), host.size() - 1) == 0 && is_plain_name(host.data());
  return std::string(is_named ? host.data() : "worker") + "-" + random_hex(4);
}

// The main thread watches the daemon and keeps jobs alive, each policy has a thread that pulls, and each job
// a thread that runs it.
class Worker {
 public:
  Worker(const NatsOptions& nats, const WorkerOptions& options, Fd signals, Pipe abort)
      : nats_options_(nats), options_(options), signals_(std::move(signals)), abort_(std::move(abort)) {}

  Result<int> run() {
    TRY(nats_.connect(nats_options_, "sbx worker " + name_));
    TRY(layout_.make_streams(nats_, options_.keep));
    const Subscription roll_calls = TRY(nats_.subscribe(layout_.roll_call("*")));
    log::info("worker " + name_ + " has joined the fleet " + layout_.fleet);
    for (auto due = Clock::now(); !nats_.is_closed();) {
      if (Clock::now() >= due) {
        query_offer();
        due = Clock::now() + kOfferInterval;
      }
      if (wait_for_signal()) break;
    }
    stop();
    if (nats_.is_closed()) return fail("NATS has closed the connection for good");
    return 0;
  }

 private:
  // Gives whether a signal came.
  bool wait_for_signal() {
    if (Clock::now() - kept_alive_ > redelivery_.load() / 4) {
      runner_.keep_alive();
      kept_alive_ = Clock::now();
    }
    pollfd waiting{signals_.get(), POLLIN};
    return ::poll(&waiting, 1, 100) > 0 && take_signal(signals_.get()) != 0;
  }

  void query_offer() {
    Result<Offer> offer = daemon_.query_offer(signals_.get());
    if (offer && !options_.policies.empty()) {
      std::erase_if(offer->policies, [this](const auto& each) {
        return std::ranges::count(options_.policies, each.first) == 0;
      });
    }
    if (offer && offer->policies.empty()) {
      offer = fail("the daemon has no working policy for this worker; see sbx doctor");
    }
    const std::string problem = offer ? "" : offer.error().message;
    if (std::exchange(problem_, problem) != problem) {
      offer ? log::info("the daemon is ready")
            : log::warning("waiting for the daemon: " + printable(problem));
    }
    capacity_.set_offer(offer.value_or(Offer()));
    if (!offer) return;
    for (const auto& [policy, limits] : offer->policies) {
      if (!pullers_.contains(policy)) pullers_.emplace(policy, [this, name = policy] { serve(name); });
    }
  }

  void stop() {
    log::info("stopping when the running jobs have ended");
    capacity_.close();
    const auto until = Clock::now() + std::chrono::seconds(options_.drain_s);
    while (!runner_.is_idle() && Clock::now() < until && !nats_.is_closed() && !wait_for_signal()) {
    }
    nats_.stop_retrying();
    abort_.write.reset();
    pullers_.clear();
    nats_.flush();
  }

  void serve(const std::string& policy) {
    std::list<std::future<void>> jobs;
    std::string problem;
    for (bool is_first = true; !is_readable(abort_.read.get()); is_first = false) {
      const Result<> served = pull_until_failure(policy, is_first, jobs);
      if (served) return;
      if (std::exchange(problem, served.error().message) != served.error().message) {
        log::warning("pull jobs of policy " + in_quotes(policy) + ": " + problem);
      }
      std::this_thread::sleep_for(250ms);
    }
  }

  Result<> pull_until_failure(const std::string& policy, bool is_first, std::list<std::future<void>>& jobs) {
    // The server may have come back empty.
    if (!is_first) TRY(layout_.make_streams(nats_, options_.keep));
    const auto redelivery = TRY(layout_.make_consumer(nats_, policy, options_.redelivery));
    redelivery_ = std::min(redelivery_.load(), redelivery);
    const Inbox inbox = TRY(nats_.open_inbox());
    log::info("taking jobs of policy " + in_quotes(policy));
    std::uint64_t backlog = 0;
    while (const std::optional<Capacity::Grant> grant = capacity_.await_grant(policy, backlog)) {
      const Json request = backlog > 0 ? Json{{"batch", grant->jobs}, {"no_wait", true}}
                                       : Json{{"batch", 1}, {"expires", kMaxPull / 1ns}};
      TRY(nats_.publish(layout_.pull(policy), to_text(request), {}, inbox.prefix + "jobs"));
      backlog = TRY(take_jobs(policy, inbox, grant->jobs, jobs));
      jobs.remove_if([](const auto& job) { return job.wait_for(0s) == std::future_status::ready; });
    }
    return {};
  }

  // Gives how many more are waiting.
  Result<std::uint64_t> take_jobs(const std::string& policy, const Inbox& inbox, std::size_t count,
                                  std::list<std::future<void>>& jobs) {
    std::uint64_t backlog = 0;
    for (; count > 0; --count) {
      const std::optional<Message> message = inbox.next(Clock::now() + kMaxPull + 2s);
      if (!message) return fail("NATS does not answer");
      const std::optional<DeliveryInfo> info = DeliveryInfo::read(message->reply());
      if (!info) {
        const std::string status = message->header("Status");
        if (status == "404" || status == "408") return 0;
        return fail("NATS says " + printable(status + " " + message->header("Description")));
      }
      backlog = info->backlog;
      if (auto delivery = runner_.accept(*message, policy, *info)) {
        jobs.push_back(
            std::async(std::launch::async, [this, delivery = std::move(*delivery)]() mutable noexcept {
              runner_.run(std::move(delivery));
            }));
      }
    }
    return backlog;
  }

  void answer_roll_call(const Message& call) {
    std::string policy(call.subject().substr(call.subject().rfind('.') + 1));
    std::ranges::replace(policy, '~', '.');
    if (capacity_.offers(policy) && !call.reply().empty()) std::ignore = nats_.publish(call.reply(), name_);
  }

  const NatsOptions& nats_options_;
  const WorkerOptions& options_;
  Fd signals_;
  Pipe abort_;
  std::string name_ = new_worker_name(), problem_;
  Layout layout_{nats_options_.fleet};
  Capacity capacity_;
  NatsConnection nats_{
      {[this](const Message& call) { answer_roll_call(call); }, log::warning, {}, log::error}};
  Objects objects_{nats_, layout_};
  LocalDaemon daemon_{options_.socket, objects_, abort_.read.get()};
  JobRunner runner_{
      {nats_, layout_, objects_, daemon_, capacity_, name_, options_.attempts, abort_.read.get()}};
  std::atomic<std::chrono::nanoseconds> redelivery_{1h};
  Clock::time_point kept_alive_;
  std::map<std::string, std::jthread> pullers_;
};

}  // namespace

Result<int> work(const NatsOptions& nats, const WorkerOptions& options) {
  TRY(cli::check_is_path(options.socket));
  log::start("worker", false);
  Fd signals = TRY(open_signal_fd({SIGTERM, SIGINT}));
  return Worker(nats, options, std::move(signals), TRY(make_pipe())).run();
}

}  // namespace sandboxd::fleet
