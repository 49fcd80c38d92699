#include "supervisor/queue/admission.h"

#include <gmock/gmock.h>

namespace sandboxd {
namespace {

using testing::ElementsAre;

struct NoSessions final : SessionGroup {
  [[nodiscard]] std::uint64_t memory_bytes() const override { return 0; }
  void cap_memory(std::uint64_t /*bytes*/) override {}
  void set_yielding(bool /*is_yielding*/) override {}
};

class AdmissionTest : public testing::Test {
 protected:
  void SetUp() override { admission.set_budget({.cpus = 2, .memory_mib = 100, .is_strict = true}); }

  void add(std::uint64_t ticket, uid_t caller, std::uint64_t cpus, std::uint64_t memory_mib) {
    admission.enqueue(ticket, {{caller}, "default", cpus * 1000, memory_mib, 0, 16, 16},
                      [this, ticket](Grant grant) {
                        started.push_back(ticket);
                        grants[ticket] = std::move(grant);
                      });
  }

  // Runs what has been posted. A loop runs once.
  void settle() {
    loop.post([this] { loop.stop(); });
    loop.run();
  }

  EventLoop loop;
  NoSessions sessions;
  Admission admission{loop, sessions};
  std::vector<std::uint64_t> started;
  std::map<std::uint64_t, Grant> grants;
};

TEST_F(AdmissionTest, ACellThatIsStillDyingKeepsItsMemory) {
  add(1, 0, 1, 60);
  add(2, 0, 1, 60);
  grants[1].cpus.reset();
  settle();
  EXPECT_THAT(started, ElementsAre(1));
}

TEST_F(AdmissionTest, MemoryThatIsGivenBackStartsTheNextJob) {
  add(1, 0, 1, 60);
  add(2, 0, 1, 60);
  grants.erase(1);
  settle();
  EXPECT_THAT(started, ElementsAre(1, 2));
}

TEST_F(AdmissionTest, SmallJobsDoNotStarveALargeOne) {
  add(1, 0, 1, 1);
  add(2, 1, 2, 1);
  add(3, 0, 1, 1);
  grants.erase(1);
  settle();
  EXPECT_THAT(started, ElementsAre(1, 2));
}

TEST_F(AdmissionTest, TheCallerWhoHoldsLeastGoesNext) {
  for (std::uint64_t ticket = 1; ticket <= 3; ++ticket) add(ticket, 0, 1, 1);
  add(4, 1, 1, 1);
  grants.erase(1);
  settle();
  EXPECT_THAT(started, ElementsAre(1, 2, 4));
}

TEST_F(AdmissionTest, ACallerWhoHoldsNoCpusDoesNotWaitForThem) {
  admission.set_budget({.cpus = 2, .memory_mib = 100});
  for (std::uint64_t ticket = 1; ticket <= 3; ++ticket) add(ticket, 0, 1, 1);
  for (std::uint64_t ticket = 4; ticket <= 5; ++ticket) add(ticket, 1, 1, 1);
  EXPECT_THAT(started, ElementsAre(1, 2, 4));
}

TEST_F(AdmissionTest, CpusThatAreNotUsedStartTheNextJob) {
  admission.set_budget({.cpus = 2, .memory_mib = 100});
  for (std::uint64_t ticket = 1; ticket <= 4; ++ticket) add(ticket, 0, 1, 1);
  grants[1].cpus->use(0);
  settle();
  EXPECT_THAT(started, ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace sandboxd
