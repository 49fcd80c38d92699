#include <gmock/gmock.h>

#include "base/codec/json.h"
#include "contract/plan.h"
#include "contract/verdict.h"

namespace sandboxd {
namespace {

using testing::ElementsAre;
using testing::Key;

Checked<Plan> plan_of(const std::string& job, const std::string& policy = R"({"image": "python"})") {
  const Catalog catalog =
      TRY(Catalog::decode(Catalog::encode({"{}"}, {4, 4096}, {{.name = "default", .text = policy}})));
  return resolve(TRY(parse_job(Json::parse(job))), Caller{.uid = 1000}, catalog);
}

std::string refused_field(const std::string& job) {
  const auto plan = plan_of(job);
  return plan ? "accepted" : plan.error().field;
}

TEST(Job, NullIsTheSameAsAbsent) {
  EXPECT_TRUE(plan_of(R"({"code": "", "argv": null, "limits": {"cpu_s": null}, "network": null})"));
}

TEST(Job, ParentsComeBeforeWhatTheyHold) {
  const auto plan = plan_of(R"({"argv": ["ls"], "files": {"./a//b/c": "", "a.txt": ""}})");
  ASSERT_TRUE(plan);
  EXPECT_THAT(plan->job.files, ElementsAre(Key("a"), Key("a.txt"), Key("a/b"), Key("a/b/c")));
}

TEST(Job, NoFileLeavesTheWorkspaceOrLandsOnAnother) {
  for (const auto& [files, field] : {std::pair{R"({"/etc/x": ""})", "/files/~1etc~1x"},
                                     {R"({"a/../../x": ""})", "/files/a~1..~1..~1x"},
                                     {R"({".": ""})", "/files/."},
                                     {R"({"a": "", "./a": ""})", "/files/.~1a"},
                                     {R"({"a": {"symlink": "/tmp"}, "a/b": ""})", "/files/a~1b"},
                                     {R"({"a/b": "", "a": {"symlink": "/tmp"}})", "/files/a"},
                                     {R"({"a": {"text": "", "base64": ""}})", "/files/a"},
                                     {R"({"./main.py": ""})", "/files/main.py"}}) {
    EXPECT_EQ(refused_field(std::string(R"({"code": "", "files": )") + files + "}"), field) << files;
  }
}

TEST(Job, WhatExecCannotCarryIsRefused) {
  EXPECT_EQ(refused_field(R"({"argv": ["a\u0000b"]})"), "/argv/0");
  EXPECT_EQ(refused_field(R"({"argv": []})"), "/argv");
  EXPECT_EQ(refused_field(R"({"code": "", "env": {"A=B": ""}})"), "/env/A=B");
  EXPECT_EQ(refused_field(R"({"code": "", "args": [")" + std::string(200'000, 'x') + R"("]})"), "/args/0");
}

TEST(Plan, ALimitMissingFromTheCeilingsCanOnlyBeLowered) {
  for (const Limit limit : kAllLimits) {
    if (limit == Limit::cpu_s) continue;
    const double usual = Limits::defaults().of(limit == Limit::stack_mib ? Limit::memory_mib : limit);
    const auto asking = [&](double value) {
      return to_text({{"code", ""}, {"limits", {{name_of(limit), value}}}});
    };
    EXPECT_EQ(refused_field(asking(usual)), "accepted");
    EXPECT_EQ(refused_field(asking(usual + 1)), "/limits/" + name_of(limit));
  }
}

TEST(Plan, ACeilingOnCpuTimeAlsoBindsAJobThatAsksForNone) {
  const auto plan = plan_of(R"({"code": ""})", R"({"image": "python", "max_limits": {"cpu_s": 5}})");
  ASSERT_TRUE(plan);
  EXPECT_EQ(plan->limits.of(Limit::cpu_s), 5);
}

TEST(Plan, OnlyAChangedStartUpVariableCostsTheWarmStart) {
  for (const auto& [env, fresh] : {std::pair{R"({"TZ": "UTC"})", false},
                                   {R"({"OMP_NUM_THREADS": "1"})", false},
                                   {R"({"OMP_NUM_THREADS": "2"})", true},
                                   {R"({"LD_PRELOAD": "x"})", true}}) {
    EXPECT_EQ(plan_of(std::string(R"({"code": "", "env": )") + env + "}").value().starts_fresh(), fresh)
        << env;
  }
}

TEST(Policy, ADefaultAboveItsCeilingIsAnError) {
  EXPECT_EQ(parse_policy(R"({"image": "a", "limits": {"cpus": 2}, "max_limits": {"cpus": 1}})").error().field,
            "/limits/cpus");
}

TEST(Policy, AnEmptyListOfCallersAdmitsNobody) {
  EXPECT_EQ(plan_of(R"({"code": ""})", R"({"image": "a", "callers": {"users": []}})").error().cause,
            Cause::caller_not_allowed);
}

TEST(Policy, AnImagesNameIsNeverAPath) {
  for (const char* name : {"", "..", "a/b", "a@", "a@sha256:12", "-a"}) {
    EXPECT_FALSE(ImageReference::parse(name)) << name;
  }
  EXPECT_TRUE(ImageReference::parse("a@sha256:" + std::string(64, 'f')));
}

TEST(Verdict, SaysWhenALimitCannotBeRaised) {
  const Plan plan = plan_of(R"({"code": ""})").value();
  EXPECT_EQ(verdict(plan, {.ending = {Status::ok}}), "");
  EXPECT_EQ(verdict(plan, {.ending = {Status::timeout, Cause::wall_s}}),
            "The job was stopped after 30 s (limits.wall_s, which the policy lets no job raise further).");
}

}  // namespace
}  // namespace sandboxd
