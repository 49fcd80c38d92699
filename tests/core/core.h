#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "fake_cell.h"
#include "fake_loop.h"
#include "supervisor/api/api.h"
#include "supervisor/api/job_api.h"
#include "supervisor/api/operator_api.h"

namespace sandboxd::fake {

// Keeps what its client would have been sent.
class FakeCall final : public Call {
 public:
  explicit FakeCall(uid_t uid) : caller_{uid} {}

  [[nodiscard]] const Caller& caller() const override { return caller_; }
  void answer_raw(std::string result, std::string raw) override;
  void refuse(Refusal refusal) override;
  void notify(std::string_view method, Json params) override;
  void notify_each(std::string_view /*method*/, std::string_view /*name*/,
                   std::string_view /*lines*/) override {}
  void when_abandoned(std::function<void()> callback) override { on_abandoned_ = std::move(callback); }
  [[nodiscard]] bool is_abandoned() const override { return is_abandoned_; }
  [[nodiscard]] std::size_t unsent_bytes() const override { return 0; }
  void when_drained(std::function<void()> callback) override { callback(); }

  void hang_up();
  // Its only answer: a result, or an error's data.
  [[nodiscard]] Json answer() const;

  std::vector<Json> answers, notifications;

 private:
  Caller caller_;
  std::function<void()> on_abandoned_;
  bool is_abandoned_ = false;
};

struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] Fd open(const std::string& name) const;

  std::string path;
};

// The supervisor without its socket and its launcher. The policy `default` needs no approval; `approved`
// needs one to run, and `held` for its outputs.
class Core {
 public:
  static constexpr uid_t kCaller = 1000;

  Core();
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  // Checks that nothing is left.
  ~Core();

  std::shared_ptr<FakeCall> call(const std::string& method, const Json& params, uid_t uid = kCaller);
  // There must be exactly one.
  FakeCell& cell();
  // Lets each cell take its next step.
  void go_on(std::size_t steps = 1);
  // Lets everything come to its end, in a few seconds: nothing is held up any more, and all is approved.
  void finish();

  [[nodiscard]] std::vector<Json> events(const std::string& type, const std::string& id = {}) const;
  // Of the first job or session that was accepted.
  [[nodiscard]] std::string first_id() const;

  TemporaryFolder folder;
  EventLoop loop;
  Catalog catalog;
  std::unique_ptr<AuditLog> audit;
  FakeHost host;
  Admission admission{loop, host};
  Fd state = folder.open(".");
  Store store{loop, folder.open("store"), state.get()};
  Layers layers{loop, folder.open("layers")};
  Fd control = folder.open("control");
  ReplayGuard replay_guard{loop, control.get()};
  Switches switches;
  Metrics metrics;
  Approvals approvals{loop, *audit, admission, catalog};
  Snapshots snapshots{loop, *audit, folder.open("snapshots")};
  Volumes volumes{loop, *audit, folder.open("volumes")};
  DiskBudget disks{loop, snapshots, volumes};
  Jobs jobs{{loop, *audit, admission, host, metrics, snapshots, volumes, disks}, replay_guard};
  Packages packages{jobs, layers, catalog};
  Intake intake{jobs, catalog, switches, replay_guard, store, packages, approvals};
  SessionApi session_api{catalog, switches, intake, jobs, store};
  JobApi job_api{catalog, intake, jobs, store, approvals, session_api};
  OperatorApi operator_api{
      catalog, jobs, approvals, switches, control.get(), [] {}, [](Callback done) { done(); }};
  Api api;
};

// What can strike a job or a session at any moment.
enum class Blow : std::uint8_t { cancel, hang_up, deadline, lost_cell, shutdown };
inline constexpr std::array kBlows{Blow::cancel, Blow::hang_up, Blow::deadline, Blow::lost_cell,
                                   Blow::shutdown};
inline constexpr std::array kBlowNames{"cancel", "hang_up", "deadline", "lost_cell", "shutdown"};

// Gives a job this deadline for strike() to reach.
std::string deadline_soon();
// `caller` is the one that hangs up. The consequences are left to Core::finish() as far as they can be.
void strike(Core& core, Blow blow, FakeCall& caller);

// "ok", or "STATUS CAUSE", of a result or its audit event; for an error, "REASON CAUSE".
std::string ending_of(const Json& json);

}  // namespace sandboxd::fake
