// A cancel, a hang-up, a deadline, a lost cell and a shutdown strike a job in each of its states, alone and
// in each order of two.

#include "core.h"

namespace sandboxd::fake {
namespace {

constexpr const char* kOk = "ok";
constexpr const char* kCancelled = "cancelled cancelled_by_caller";
constexpr const char* kHungUp = "cancelled caller_hung_up";
constexpr const char* kLate = "timeout deadline";
constexpr const char* kLost = "sandbox_error cell_lost";
constexpr const char* kShutDown = "cancelled daemon_shutdown";

struct JobState {
  const char* name;
  Task::State state;
  const char* more_fields;
  std::size_t steps;                   // that its cell takes to get there
  std::array<const char*, 5> endings;  // after each of kBlows; `ok` where that does nothing to it
};

using enum Task::State;
constexpr std::array kJobStates{
    JobState{"awaiting_approval",
             awaiting_approval,
             R"({"policy": "approved"})",
             0,
             {kCancelled, kHungUp, kLate, kOk, kShutDown}},
    JobState{"awaiting_packages",
             awaiting_packages,
             R"({"packages": ["a"]})",
             2,
             {kCancelled, kHungUp, kLate, "sandbox_error install_failed", kShutDown}},
    JobState{"queued", queued, "{}", 0, {kCancelled, kHungUp, kLate, kOk, kShutDown}},
    JobState{"claiming", starting, "{}", 0, {kCancelled, kHungUp, kLate, kOk, kShutDown}},
    JobState{"placing_files", starting, "{}", 1, {kCancelled, kHungUp, kLate, kOk, kShutDown}},
    JobState{"running", running, "{}", 2, {kCancelled, kHungUp, kLate, kLost, kShutDown}},
    JobState{"in_a_build",
             running,
             R"({"cases": [{}], "grading": {"build": ["cc"]}})",
             4,
             {kCancelled, kHungUp, kLate, kLost, kShutDown}},
    JobState{"before_a_case",
             running,
             R"({"cases": [{}, {}]})",
             5,
             {kCancelled, kHungUp, kLate, kLost, kShutDown}},
    JobState{
        "in_a_case", running, R"({"cases": [{}, {}]})", 4, {kCancelled, kHungUp, kLate, kLost, kShutDown}},
    JobState{"in_a_call",
             running,
             R"({"cases": [{"call": "1"}, {"call": "2"}]})",
             4,
             {kCancelled, kHungUp, kLate, kLost, kShutDown}},
    JobState{"collecting",
             running,
             R"({"outputs": ["a"]})",
             3,
             {kCancelled, kHungUp, kOk, "sandbox_error collection_failed", kShutDown}},
    JobState{"outputs_held",
             outputs_held,
             R"({"policy": "held", "outputs": ["a"]})",
             4,
             {kCancelled, kHungUp, kOk, kOk, kShutDown}},
    JobState{"finishing", finishing, "{}", 3, {kOk, kOk, kOk, kOk, kOk}},
};

class JobRace : public testing::TestWithParam<std::tuple<JobState, Blow>> {
 protected:
  static const JobState& state() { return std::get<JobState>(GetParam()); }
  static Blow first_blow() { return std::get<Blow>(GetParam()); }
  static std::string ending_after(Blow blow) { return state().endings.at(std::to_underlying(blow)); }

  static std::shared_ptr<FakeCall> reach_state(Core& core, bool has_deadline) {
    Json job = Json::parse(state().more_fields);
    job["code"] = "";
    if (has_deadline) job["deadline"] = deadline_soon();
    core.admission.set_paused(state().state == queued);
    auto call = core.call("job.run", {{"job", job}});
    settle();
    if (state().state == finishing) {
      core.go_on(state().steps - 1);
      core.cell().processes.front()->listener.on_output(Stream::output, std::string(100'000, 'x'));
      hold_workers(true);  // so much output is written out by a worker
      core.go_on();
    } else {
      core.go_on(state().steps);
    }
    EXPECT_EQ(core.jobs.all().at(core.first_id())->state(), state().state);
    return call;
  }

  // Gives how it ended, having checked that the audit log and all who waited agree on that.
  static std::string outcome_of(const std::vector<Blow>& blows) {
    Core core;
    const auto call = reach_state(core, std::ranges::count(blows, Blow::deadline) > 0);
    const auto waiter = core.call("job.wait", {{"id", core.first_id()}}, 0);
    for (const Blow blow : blows) {
      strike(core, blow, *call);
      if (blow == Blow::lost_cell && state().state == awaiting_packages) core.go_on();  // the installer ends
    }
    core.finish();
    const std::vector<Json> finished = core.events("job.finished", core.first_id());
    EXPECT_EQ(finished.size(), 1);
    EXPECT_EQ(call->answer()["cause"], finished.at(0)["cause"]);
    EXPECT_EQ(waiter->answer(), call->answer());
    return ending_of(finished.at(0));
  }
};

TEST_P(JobRace, EndsOnceWithItsCause) { EXPECT_EQ(outcome_of({first_blow()}), ending_after(first_blow())); }

TEST_P(JobRace, TheFirstCauseWins) {
  for (const Blow second : kBlows) {
    const std::string expected = ending_after(ending_after(first_blow()) == kOk ? second : first_blow());
    EXPECT_EQ(outcome_of({first_blow(), second}), expected)
        << "then " << kBlowNames.at(std::to_underlying(second));
  }
}

INSTANTIATE_TEST_SUITE_P(InEachState, JobRace,
                         testing::Combine(testing::ValuesIn(kJobStates), testing::ValuesIn(kBlows)),
                         [](const auto& each) {
                           return std::get<JobState>(each.param).name + std::string("_") +
                                  kBlowNames.at(std::to_underlying(std::get<Blow>(each.param)));
                         });

// Gives its call, and leaves the workers held, with a write to its folder under way.
std::shared_ptr<FakeCall> submit_to_a_slow_disk(Core& core, bool is_queued, bool is_saved) {
  core.admission.set_paused(is_queued);
  hold_workers(!is_saved);
  auto call = core.call("job.submit", {{"job", {{"code", ""}, {"deadline", deadline_soon()}}}});
  settle();
  hold_workers(true);
  if (is_saved) core.admission.set_paused(false);
  settle();
  EXPECT_EQ(call->answers.size(), is_saved ? 1 : 0);
  EXPECT_EQ(core.host.cells_taken, 0);
  return call;
}

TEST(SubmittedJob, EndsOnceAndNeverRunsIfItIsStruckWhileItsFolderIsWritten) {
  for (const auto& [is_queued, is_saved] : {std::pair{true, false}, {false, false}, {true, true}}) {
    for (const auto& [blow, ending] : {std::pair{Blow::cancel, kCancelled}, {Blow::deadline, kLate}}) {
      Core core;
      const auto call = submit_to_a_slow_disk(core, is_queued, is_saved);
      strike(core, blow, *call);
      core.finish();
      const auto waiter = core.call("job.wait", call->answer());
      settle();
      EXPECT_EQ(ending_of(waiter->answer()), ending);
      EXPECT_EQ(core.host.cells_taken, 0);
      EXPECT_FALSE(core.store.folder_of(core.first_id()).read_request());
    }
  }
}

TEST(SubmittedJob, AShutdownWaitsUntilItIsOnTheDiskAndLeavesItThere) {
  Core core;
  const auto call = submit_to_a_slow_disk(core, true, false);
  core.jobs.shut_down(true);
  EXPECT_FALSE(core.jobs.has_shut_down());
  hold_workers(false);
  core.admission.set_paused(false);
  settle();
  EXPECT_TRUE(core.jobs.has_shut_down());
  EXPECT_TRUE(core.store.folder_of(call->answer()["id"]).is_waiting());
  EXPECT_EQ(core.host.cells_taken, 0);
  strike(core, Blow::cancel, *call);
}

TEST(SubmittedJob, AShutdownCancelsOneWhoseRequestIsAlreadyBeingRemoved) {
  Core core;
  submit_to_a_slow_disk(core, true, true);
  core.jobs.shut_down(true);
  core.finish();
  EXPECT_EQ(ending_of(core.events("job.finished").at(0)), kShutDown);
}

TEST(JobLife, ADrainEndsWhatWaitsAndLetsWhatRunsFinish) {
  Core core;
  const auto started = core.call("job.run", {{"job", {{"code", ""}}}});
  core.go_on(2);
  core.admission.set_paused(true);
  const auto waiting = core.call("job.run", {{"job", {{"code", ""}}}});
  core.jobs.shut_down(false);
  EXPECT_EQ(ending_of(waiting->answer()), kShutDown);
  EXPECT_EQ(ending_of(core.call("job.run", {{"job", {{"code", ""}}}})->answer()),
            "unavailable daemon_shutdown");
  core.finish();
  EXPECT_EQ(ending_of(started->answer()), kOk);
}

TEST(JobLife, AJobThatHasNotStartedGetsThreeMoreCellsAndNoMore) {
  Core core;
  const auto call = core.call("job.run", {{"job", {{"code", ""}}}});
  while (call->answers.empty()) {
    core.cell().lose();
    advance(std::chrono::seconds(1));
  }
  EXPECT_EQ(ending_of(call->answer()), kLost);
  EXPECT_EQ(core.host.cells_taken, 4);
}

TEST(JobLife, AJobWhoseUploadWentWithItsCellGetsNoOther) {
  Core core;
  const Json files{{"a", {{"upload", true}, {"size", 1}}}};
  const auto call = core.call("job.run", {{"job", {{"code", ""}, {"files", files}}}});
  core.go_on();
  core.cell().lose();
  core.finish();
  EXPECT_EQ(ending_of(call->answer()), kLost);
  EXPECT_EQ(core.host.cells_taken, 1);
}

TEST(JobLife, MemoryIsHeldUntilTheCellIsGone) {
  Core core;
  const auto call = core.call("job.run", {{"job", {{"code", ""}, {"limits", {{"memory_mib", 100}}}}}});
  core.finish();
  EXPECT_EQ(ending_of(call->answer()), kOk);
  EXPECT_EQ(core.admission.stats()["running"], 0);
  EXPECT_EQ(core.admission.stats()["memory_mib"], 100);
}

TEST(JobLife, ACollectionThatEndsWithinItsGraceOutlivesACancel) {
  Core core;
  const auto call = core.call("job.run", {{"job", {{"code", ""}, {"outputs", {"a"}}}}});
  core.go_on(3);
  strike(core, Blow::cancel, *call);
  core.go_on();
  EXPECT_EQ(ending_of(call->answer()), kOk);
  EXPECT_EQ(call->answer()["artifacts"].size(), 1);
}

}  // namespace
}  // namespace sandboxd::fake
