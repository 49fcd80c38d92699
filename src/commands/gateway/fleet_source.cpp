#include "commands/gateway/fleet_source.h"

#include "base/loop/log.h"
#include "commands/fleet_client/submitter.h"
#include "commands/gateway/inliner.h"

namespace sandboxd::gateway {
namespace {

// NOLINTNEXTLINE(misc-multiple-inheritance): the second base only gives weak_from_this
class FleetJob final : public Operation, public std::enable_shared_from_this<FleetJob> {
 public:
  FleetJob(EventLoop& loop, fleet::Submitter& submitter, Source::Events events)
      : loop_(loop), submitter_(submitter), events_(std::move(events)) {}
  ~FleetJob() override {
    if (ticket_) submitter_.forget(*ticket_);
  }

  void start(JobRequest request) {
    ticket_ = submitter_.submit(
        {.envelope = std::move(request.content), .sign_again = std::move(request.sign_again)},
        on_loop(&FleetJob::take_answer));
  }

 private:
  // Makes a callback for the submitter's thread.
  template <class Value>
  std::move_only_function<void(Value)> on_loop(void (FleetJob::*take)(Value)) {
    return [&loop = loop_, weak = weak_from_this(), take](Value value) {
      loop.post([weak, take, value = std::move(value)]() mutable {
        if (const auto self = weak.lock()) ((*self).*take)(std::move(value));
      });
    };
  }

  void take_answer(Json answer) {
    ticket_.reset();
    if (answer.contains("error")) return events_.ended(reject(answer["error"]));
    inliner_ = std::make_unique<Inliner>(std::move(answer.at("result")));
    read_artifacts();
  }

  void read_artifacts() {
    const Json* wanted = inliner_->wanted();
    if (wanted == nullptr) return events_.ended(inliner_->take());
    submitter_.read_artifact(wanted->at("sha256"), wanted->at("size"), on_loop(&FleetJob::take_artifact));
  }

  void take_artifact(Result<std::string> bytes) {
    if (!bytes) {
      return events_.ended(
          reject(Cause::fleet_failed, "cannot read an artifact: " + std::move(bytes).error().message));
    }
    inliner_->give(*bytes);
    read_artifacts();
  }

  EventLoop& loop_;
  fleet::Submitter& submitter_;
  Source::Events events_;
  std::optional<fleet::Submitter::Ticket> ticket_;
  std::unique_ptr<Inliner> inliner_;
};

class FleetSource final : public Source {
 public:
  FleetSource(EventLoop& loop, std::unique_ptr<fleet::Submitter> submitter)
      : loop_(loop), submitter_(std::move(submitter)) {}

  Work run(JobRequest request, Events events) override {
    if (!request.is_signed) {
      events.ended(reject(Cause::signature_missing,
                          "a fleet takes only signed jobs; send an envelope, or give sbx serve a --key"));
      return nullptr;
    }
    auto job = std::make_shared<FleetJob>(loop_, *submitter_, std::move(events));
    job->start(std::move(request));
    return job;
  }

  [[nodiscard]] bool reports_progress() const override { return false; }

  // Workers are upgraded, and policies change, so what was refused is tried again after a while.
  [[nodiscard]] fusion::Terms terms() const override {
    return Clock::now() < corrected_until_ ? corrected_ : fusion::Terms();
  }

  // Only what most requests ask for is kept. The rest would lower the terms of those that never met a
  // refusal.
  void correct_terms(const fusion::Terms& refused) override {
    corrected_ = terms();
    if (!refused.max_output_kib) corrected_.max_output_kib.reset();
    if (!refused.max_stack_mib) corrected_.max_stack_mib.reset();
    if (Clock::now() >= corrected_until_) corrected_until_ = Clock::now() + std::chrono::minutes(1);
  }

  Work check(std::function<void(Result<>)> done) override {
    done(submitter_->is_connected() ? Result<>{} : fail("the NATS server cannot be reached"));
    return nullptr;
  }

  Work read_metrics(const NamedToken* /*token*/, std::function<void(std::string)> done) override {
    done({});
    return nullptr;
  }

 private:
  EventLoop& loop_;
  std::unique_ptr<fleet::Submitter> submitter_;
  fusion::Terms corrected_;
  Clock::time_point corrected_until_;
};

}  // namespace

Result<std::unique_ptr<Source>> fleet_source(EventLoop& loop, const fleet::NatsOptions& options) {
  auto submitter = TRY(fleet::Submitter::connect(options, log::warning));
  return std::unique_ptr<Source>(std::make_unique<FleetSource>(loop, std::move(submitter)));
}

}  // namespace sandboxd::gateway
