#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <random>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/call_ranges.h"
#include "confine/seccomp.h"
#include "confine/self.h"

namespace sandboxd {
namespace {

enum class Program : std::uint8_t { unconfined, supervisor, proxy, loader };

class SelfConfinement : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(folder.data()), nullptr);
    ASSERT_TRUE(make_folders(folder + "/own") && write_file(folder + "/other", ""));
  }
  void TearDown() override { EXPECT_TRUE(remove_tree(folder)); }

  // Whether each Program can do it. The first is the control.
  std::array<bool, 4> who_can(const std::function<bool()>& action) const {
    return {can(Program::unconfined, action), can(Program::supervisor, action), can(Program::proxy, action),
            can(Program::loader, action)};
  }

  std::string folder = "/tmp/sandboxd-test-XXXXXX";

 private:
  bool can(Program program, const std::function<bool()>& action) const {
    constexpr int kRefused = 10;
    const Fd own = open_folder(folder + "/own").value();
    const auto confine = [&]() -> Result<> {
      TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl"));
      if (program == Program::supervisor) return confine_supervisor({own.get()});
      if (program == Program::proxy) return confine_proxy();
      return program == Program::loader ? confine_loader() : Result<>{};
    };
    const auto attempt = [&] {
      if (!confine()) return 1;
      // Past the sanitizers, whose own exit makes calls that are refused now.
      return static_cast<int>(::syscall(SYS_exit_group, action() ? 0 : kRefused));
    };
    const int code = wait_for(start_process(0, attempt).value()).value();
    EXPECT_TRUE(code == 0 || code == kRefused) << code;
    return code == 0;
  }
};

TEST_F(SelfConfinement, OnlyTheSupervisorWritesAndOnlyInItsOwnFolders) {
  EXPECT_EQ(who_can([&] { return write_file(folder + "/own/file", "").has_value(); }),
            (std::array{true, true, false, false}));
  EXPECT_EQ(who_can([&] { return write_file(folder + "/other", "").has_value(); }),
            (std::array{true, false, false, false}));
}

TEST_F(SelfConfinement, NoneReadsMoreThanTheSystemsFiles) {
  EXPECT_EQ(who_can([] { return read_file("/etc/passwd").has_value(); }),
            (std::array{true, true, true, false}));
  EXPECT_EQ(who_can([&] { return read_file(folder + "/other").has_value(); }),
            (std::array{true, false, false, false}));
}

TEST_F(SelfConfinement, OnlyTheProxyHasANetwork) {
  EXPECT_EQ(who_can([] { return ::socket(AF_INET, SOCK_STREAM, 0) >= 0; }),
            (std::array{true, false, true, false}));
}

TEST_F(SelfConfinement, NoneRunsAProgram) {
  EXPECT_EQ(who_can([] { return execute({"/bin/true"}).code == 0; }),
            (std::array{true, false, false, false}));
}

TEST(Allowlist, AMisspeltNameIsAnError) {
  EXPECT_EQ(system_call_number("openat").value(), SYS_openat);
  EXPECT_EQ(system_call_number("socketcall").value(), std::nullopt);  // of 32-bit hosts
  EXPECT_FALSE(system_call_number("opnat"));
}

TEST(Allowlist, NoFilterHasAMisspeltName) {
  for (const auto& filter : {compile_filter({true, true, true}), compile_filter({false, false, false}),
                             compile_supervisor_filter(false), compile_supervisor_filter(true),
                             compile_proxy_filter(), compile_loader_filter()}) {
    EXPECT_TRUE(filter) << filter.error().message;
  }
}

// Whether the head allows the call. Otherwise it must end at the first instruction after itself.
bool head_allows(const std::string& head, std::uint32_t architecture, std::uint32_t number) {
  std::vector<sock_filter> code(head.size() / sizeof(sock_filter));
  head.copy(reinterpret_cast<char*>(code.data()), head.size());
  std::uint32_t loaded = 0;
  for (std::size_t place = 0; place != code.size(); ++place) {
    const sock_filter step = code.at(place);
    if (step.code == (BPF_RET | BPF_K)) return step.k == SECCOMP_RET_ALLOW;
    if (step.code == (BPF_LD | BPF_W | BPF_ABS)) {
      loaded = step.k == offsetof(seccomp_data, arch) ? architecture : number;
      continue;
    }
    const bool holds = BPF_OP(step.code) == BPF_JEQ ? loaded == step.k : loaded >= step.k;
    place += holds ? step.jt : step.jf;
  }
  return false;
}

TEST(CallRanges, AllowExactlyTheirNumbersOfTheirArchitecture) {
  constexpr std::uint32_t kOwn = 7;
  constexpr std::uint32_t kX32 = 0x4000'0000;
  for (std::uint32_t count = 0; count < 120; ++count) {
    std::mt19937 random(count);
    std::set<std::uint32_t> numbers;
    while (numbers.size() < count) numbers.insert(static_cast<std::uint32_t>(random() % 150));
    const std::string head = answer_call_ranges(SECCOMP_RET_ALLOW, kOwn, numbers).value();
    for (std::uint32_t number = 0; number < 160; ++number) {
      ASSERT_EQ(head_allows(head, kOwn, number), numbers.contains(number));
      ASSERT_FALSE(head_allows(head, kOwn + 1, number) || head_allows(head, kOwn, number | kX32));
    }
  }
}

TEST(CallRanges, RefuseMoreRunsThanAJumpCanPass) {
  std::set<std::uint32_t> numbers;
  for (std::uint32_t number = 0; number < 300; number += 2) numbers.insert(number);
  EXPECT_FALSE(answer_call_ranges(SECCOMP_RET_ALLOW, 1, numbers));
}

}  // namespace
}  // namespace sandboxd
