// Each blow strikes a session at each step of a snapshot, and of a restore.

#include "core.h"

namespace sandboxd::fake {
namespace {

// The blow, the steps before it, and whether the session has a volume.
class SnapshotRace : public testing::TestWithParam<std::tuple<Blow, std::size_t, bool>> {
 protected:
  void SetUp() override {
    const auto [blow, steps, has_volume] = GetParam();
    Json job{{"policy", "writable"}, {"save_as", "end"}};
    if (has_volume) job.update({{"policy", "with-volume"}, {"volumes", Json::array({"v"})}});
    if (blow == Blow::deadline) job["deadline"] = deadline_soon();
    core.call("session.open", {{"job", job}});
    core.go_on(3);
  }

  std::shared_ptr<FakeCall> ask(const std::string& method, Json params) {
    params["id"] = core.first_id();
    return core.call(method, params);
  }

  // Every call is answered once, and the session is saved unless its cell was lost.
  void strike_and_check(FakeCall& call) {
    const auto [blow, steps, has_volume] = GetParam();
    const auto behind = ask("session.exec", {{"argv", {"a"}}});
    core.go_on(steps);
    blow == Blow::lost_cell ? core.host.cells.back()->lose() : strike(core, blow, call);
    core.finish();
    ask("session.close", Json::object());
    core.finish();
    EXPECT_EQ(call.answers.size(), 1);
    EXPECT_EQ(behind->answers.size(), 1);
    const std::vector<Json> finished = core.events("job.finished");
    ASSERT_EQ(finished.size(), 1);
    EXPECT_TRUE(finished.front().contains("snapshot") || blow == Blow::lost_cell)
        << to_text(finished.front());
  }

  Core core;
};

TEST_P(SnapshotRace, ASnapshotThatHasBegunIsFinished) {
  const auto call = ask("session.snapshot", Json::object());
  strike_and_check(*call);
  EXPECT_TRUE(call->answer().contains("snapshot"));
}

TEST_P(SnapshotRace, ARestoreLosesNoFilesAndLeavesNoCell) {
  ask("session.snapshot", {{"name", "before"}});
  core.go_on(2);
  strike_and_check(*ask("session.restore", {{"snapshot", "before"}}));
}

INSTANTIATE_TEST_SUITE_P(Each, SnapshotRace,
                         testing::Combine(testing::ValuesIn(kBlows), testing::Range<std::size_t>(0, 6),
                                          testing::Bool()));

}  // namespace
}  // namespace sandboxd::fake
