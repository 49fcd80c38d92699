#include "commands/gateway/daemon_source.h"

#include <map>

#include "base/codec/text.h"
#include "clients/cpp/download.h"
#include "commands/gateway/connection_pool.h"
#include "commands/gateway/inliner.h"
#include "commands/gateway/job_slots.h"
#include "contract/field.h"

namespace sandboxd::gateway {
namespace {

class DaemonJob final : public Operation {
 public:
  DaemonJob(EventLoop& loop, ConnectionPool& pool, Source::Events events)
      : task_(loop), pool_(pool), events_(std::move(events)) {}
  ~DaemonJob() override {
    if (!stored_id_.empty()) lease_->connection->notify("job.delete", to_text({{"id", stored_id_}}));
  }

  void start(JobSlots& slots, JobRequest request) {
    const bool is_heavy = request.is_heavy;
    auto write_out = [request = std::move(request)] {
      return (request.is_signed ? R"({"envelope":)" : R"({"job":)") + to_text(request.content) +
             (request.streams ? R"(,"stream":true})" : "}");
    };
    task_.run(is_heavy, std::move(write_out), [this, &slots](std::string params) {
      slot_ = std::make_unique<JobSlots::Ticket>(
          slots, [this, params = std::move(params)]() mutable { send(std::move(params)); });
    });
  }

 private:
  void send(std::string params) {
    lease_ = pool_.call(
        "job.run", std::move(params), [this](ApiResult<Json> result) { take_result(std::move(result)); },
        [this](Json notification) {
          const auto& method = notification["method"].get_ref<const std::string&>();
          if (method != "job.started" && method != "job.output") return;
          Json details = std::move(notification.at("params"));
          details.erase("request");
          events_.progress(method.substr(method.find('.') + 1), details);
        });
  }

  void take_result(ApiResult<Json> result) {
    if (!result) return events_.ended(std::move(result));
    const Json& artifacts = result->at("artifacts");
    if (!artifacts.empty() && !artifacts.front().contains("content")) stored_id_ = result->at("id");
    inliner_ = std::make_unique<Inliner>(std::move(*result));
    read_artifacts();
  }

  void read_artifacts() {
    const Json* wanted = inliner_->wanted();
    if (wanted == nullptr) return events_.ended(inliner_->take());
    read_artifact(Download::of_artifact(stored_id_, *wanted, false));
  }

  void read_artifact(const Download& so_far) {
    auto take_piece = [this, download = so_far](ApiResult<Json> result) mutable {
      const Result<std::string> piece =
          result ? download.take(std::move(*result)) : fail(result.error().message);
      if (!piece) {
        return events_.ended(
            reject(Cause::storage_failed, "cannot read an artifact: " + piece.error().message));
      }
      artifact_ += *piece;
      if (!download.is_done()) return read_artifact(download);
      inliner_->give(std::exchange(artifact_, {}));
      read_artifacts();
    };
    lease_->connection->call(so_far.method(), to_text(so_far.params()), std::move(take_piece));
  }

  OffloadedTask task_;
  ConnectionPool& pool_;
  Source::Events events_;
  Work slot_;
  std::unique_ptr<ConnectionPool::Lease> lease_;
  std::unique_ptr<Inliner> inliner_;
  std::string stored_id_, artifact_;
};

// Gets a connection whose name the daemon has taken, by a call that changes nothing.
class Handover final : public Operation {
 public:
  Handover(ConnectionPool& pool, const std::string& handshake, Reply& reply)
      : lease_(pool.call("daemon.info", "{}", [this, handshake, &reply](const ApiResult<Json>& answer) {
          answer ? reply.upgrade(handshake, lease_->connection->release()) : reply.refuse(answer.error());
        })) {}

 private:
  std::unique_ptr<ConnectionPool::Lease> lease_;
};

std::unexpected<Error> for_now(std::string message) {
  return std::unexpected(Error{std::move(message), EAGAIN});
}

Result<> check_policy(const Json& info, const std::string& name) {
  Names known;
  for (const Json& policy : info.at("policies")) {
    known.emplace_back(policy.at("name").get_ref<const std::string&>());
    if (known.back() != name) continue;
    if (policy.at("problem").is_null()) return {};
    return fail(policy["problem"].get<std::string>());
  }
  return fail("the daemon has no policy " + in_quotes(name) + " for this user; " + suggestion(name, known));
}

// A wrong policy comes first, since only that keeps the gateway from starting.
Result<> check_daemon(const Json& info, const std::vector<std::string>& served, bool has_names) {
  if (has_names && !info.value("gateway", false)) {
    return fail("--tokens needs this user, uid " + to_text(info.at("caller").at("uid")) +
                ", among the \"gateways\" in the daemon's configuration");
  }
  for (const std::string& name : served) TRY(check_policy(info, name));
  const Json& admission = info.at("admission");
  if (admission.at("paused").get<bool>()) return for_now("an admin has paused the daemon");
  if (const Json problem = info.value("problem", Json()); problem.is_string()) return for_now(problem);
  for (const Json& policy : info.at("policies")) {
    const std::string name = policy.at("name");
    if (std::ranges::count(served, name) > 0 &&
        std::ranges::count(admission.at("blocked_images"), policy.at("image_digest")) > 0) {
      return for_now("an admin has blocked the image of policy " + in_quotes(name));
    }
  }
  return {};
}

class DaemonSource final : public Source {
 public:
  DaemonSource(EventLoop& loop, std::string socket, std::vector<std::string> policies, bool has_names)
      : loop_(loop), socket_(std::move(socket)), policies_(std::move(policies)), has_names_(has_names) {}

  Work run(JobRequest request, Events events) override {
    OfCaller& caller = of(request.token.get());
    auto job = std::make_shared<DaemonJob>(loop_, caller.pool, std::move(events));
    job->start(caller.slots, std::move(request));
    return job;
  }

  [[nodiscard]] bool reports_progress() const override { return true; }

  [[nodiscard]] fusion::Terms terms() const override { return terms_; }
  void correct_terms(const fusion::Terms& /*terms*/) override {}  // the next check does

  Work check(std::function<void(Result<>)> done) override {
    // So names do not add up to too many fds, nor outlive the gateway's right to give them.
    for (auto& [act_as, caller] : callers_) {
      if (!act_as.empty()) caller.pool.close_free();
    }
    return of(nullptr).pool.call(
        "daemon.info", "{}", [this, done = std::move(done)](const ApiResult<Json>& info) {
          if (info) note_terms(*info);
          done(info ? check_daemon(*info, policies_, has_names_) : fail(info.error().message));
        });
  }

  Work read_metrics(const NamedToken* token, std::function<void(std::string)> done) override {
    return of(token).pool.call("daemon.stats", R"({"prometheus":true})",
                               [done = std::move(done)](const ApiResult<Json>& stats) {
                                 done(stats ? stats->at("text").get<std::string>() : "");
                               });
  }

  Work open_socket(const NamedToken& token, const std::string& handshake, Reply& reply) override {
    return std::make_shared<Handover>(of(&token).pool, handshake, reply);
  }

 private:
  struct OfCaller {
    OfCaller(EventLoop& loop, const std::string& socket, const std::string& act_as)
        : pool(loop, socket, act_as), slots(loop) {}

    ConnectionPool pool;
    JobSlots slots;
  };

  OfCaller& of(const NamedToken* token) {
    const std::string act_as = token != nullptr ? token->act_as() : "";
    return callers_.try_emplace(act_as, loop_, socket_, act_as).first->second;
  }

  void note_terms(const Json& info) {
    for (const Json& policy : info.at("policies")) {
      if (policy.at("name") == (policies_.empty() ? "default" : policies_.front())) {
        terms_ = fusion::Terms::of(policy);
      }
    }
  }

  EventLoop& loop_;
  std::string socket_;
  std::map<std::string, OfCaller> callers_;
  std::vector<std::string> policies_;
  bool has_names_;
  fusion::Terms terms_;
};

}  // namespace

std::unique_ptr<Source> daemon_source(EventLoop& loop, std::string socket, std::vector<std::string> policies,
                                      bool has_names) {
  return std::make_unique<DaemonSource>(loop, std::move(socket), std::move(policies), has_names);
}

}  // namespace sandboxd::gateway
