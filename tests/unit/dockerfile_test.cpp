#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "commands/build/ignore_rules.h"
#include "commands/build/planner.h"
#include "commands/build/words.h"

namespace sandboxd::build {
namespace {

using testing::ElementsAre;
using testing::StartsWith;
using Words = std::vector<std::string>;

Result<BuildPlan> try_plan(const std::string& text, PlanOptions options = {}) {
  options.find_base = [](const std::string& reference) -> Result<Base> {
    if (reference == "missing") return fail("no such image");
    return Base{reference, false, {.variables = {{"BASE", "b"}}, .command = {"bash"}}};
  };
  return plan_build(TRY(parse_dockerfile(text, false)), options);
}

BuildPlan plan_of(const std::string& text, PlanOptions options = {}) {
  Result<BuildPlan> plan = try_plan(text, std::move(options));
  if (!plan) throw std::runtime_error(plan.error().message);
  return *plan;
}

Stage stage_of(const std::string& text) { return plan_of("FROM a\n" + text).stages.back(); }
Step step_of(const std::string& text) { return stage_of(text).steps.at(0); }

std::string substituted(std::string_view text) {
  const auto result = substitute(text, {{"a", "foobarbaz"}, {"empty", ""}, {"star", "a*b"}}, '\\');
  return result ? *result : "error: " + result.error().message;
}

TEST(Substitution, FollowsDockersModifiers) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"$a/${a}_$none.", "foobarbaz/foobarbaz_."},
      {"${empty:-x} ${empty-x} ${none-x} ${a:-x}", "x  x foobarbaz"},
      {"${empty:+x}|${empty+x}|${none+x}|${a:+${a:+y}}", "|x||y"},
      {"${a#f*b} ${a##f*b} ${a%b*} ${a%%b*} ${a#x} ${a%?}", "arbaz az foobar foo foobarbaz foobarba"},
      {"${a/ba/fo} ${a//ba/fo} ${a//o} ${a/o*b/-}", "fooforbaz fooforfoz fbarbaz f-az"},
      {R"(${star#*\*} ${star/\*/+})", "b a+b"},
      {R"('$a' "$a \$a \n" \$a a\ b $ 5$)", R"($a foobarbaz $a \n $a a b $ 5$)"},
      {"${empty?}${empty:?give one}", "error: empty: give one"},
      {"${a", "error: ${a is not closed"},
      {"\"a", "error: a \" is not closed"},
      {"${a:1}", "error: ${a...} has a modifier that a Dockerfile does not know"}};
  for (const auto& [text, expected] : cases) EXPECT_EQ(substituted(text), expected) << text;
}

TEST(Dockerfile, JoinsLinesAroundCommentsAndBlankLines) {
  const Step step = step_of("\n  run echo a \\  \n # no \\\n\n  b # c\n");
  EXPECT_THAT(step.argv, ElementsAre("/bin/sh", "-c", "echo a   b # c"));
  EXPECT_EQ(step.origin.line, 3);
}

TEST(Dockerfile, ReadsFilesAsWindowsSavesThem) {
  const Stage stage =
      plan_of("\xef\xbb\xbf# escape = `\r\nFROM a\r\nENV A=c:\\ `\r\n B=`$\r\nRUN <<E\r\nx\r\nE\r\n")
          .stages[0];
  EXPECT_EQ(stage.settings.variables, (Variables{{"A", "c:\\"}, {"B", "$"}, {"BASE", "b"}}));
  EXPECT_EQ(stage.steps.at(0).argv.back(), "x\n");
}

TEST(Dockerfile, OnlyValidJsonIsTheExecForm) {
  EXPECT_THAT(step_of(R"(RUN ["echo", "$BASE"])").argv, ElementsAre("echo", "$BASE"));
  EXPECT_EQ(step_of("RUN [ -e a ] && b").argv.back(), "[ -e a ] && b");
  EXPECT_THAT(step_of("SHELL [\"bash\", \"-ec\"]\nRUN a").argv, ElementsAre("bash", "-ec", "a"));
}

TEST(Dockerfile, HereDocumentsOfRunGoToTheShell) {
  EXPECT_EQ(step_of("RUN <<-E\n\ta $b \\\n\t# c\n\tE\n").argv.back(), "a $b \\\n# c\n");
  EXPECT_EQ(step_of("RUN cat << A >a && cat 3<<'B'>b\n1\nA\n2\nB\n").argv.back(),
            "cat << A >a && cat 3<<'B'>b\n1\nA\n2\nB\n");
  EXPECT_EQ(stage_of("RUN echo '<<A' $((1 << 2)) <<<b\nRUN c").steps.size(), 2);
  const Step script = step_of("RUN <<E\n#!/usr/bin/env  python3\npass\nE");
  EXPECT_THAT(script.argv, ElementsAre(kCopier, "script", "--", "/usr/bin/env", "python3"));
  EXPECT_EQ(script.input, "#!/usr/bin/env  python3\npass\n");
}

TEST(Dockerfile, HereDocumentsOfCopyAreSubstitutedUnlessQuoted) {
  const Step step = step_of("COPY <<a <<\"b\" c /d/\n'$BASE' \\$BASE\na\n$BASE\nb\n");
  EXPECT_THAT(step.documents, ElementsAre(testing::Pair("a", "'b' $BASE\n"), testing::Pair("b", "$BASE\n")));
  EXPECT_THAT(step.sources, ElementsAre("c"));
}

TEST(Dockerfile, AnInstructionSeesTheVariablesFromBeforeIt) {
  Variables variables =
      stage_of("ENV a=1\nENV a=2 b=$a c=\"x y\"\nENV d $a  e=f\nENV PATH=/x:$PATH").settings.variables;
  EXPECT_THAT(variables.extract("PATH").mapped(), StartsWith("/x:/usr/local/sbin:"));
  EXPECT_EQ(variables, (Variables{{"BASE", "b"}, {"a", "2"}, {"b", "1"}, {"c", "x y"}, {"d", "2  e=f"}}));
}

TEST(Dockerfile, ArgumentsReachCommandsAndAreNotKept) {
  const BuildPlan plan = plan_of(
      "ARG tag=1 outer=o hidden=h\nFROM a:$tag AS one\nARG outer given=no unset BASE=no TARGETOS\nFROM "
      "one\nRUN x",
      {.arguments = {{"tag", "2"}, {"given", "g"}, {"typo", ""}}});
  EXPECT_EQ(std::get<Base>(plan.stages.at(0).base).id, "a:2");
  EXPECT_EQ(plan.stages.at(1).steps.at(0).variables,
            (Variables{{"BASE", "b"}, {"TARGETOS", "linux"}, {"given", "g"}, {"outer", "o"}}));
  EXPECT_EQ(plan.stages.at(1).settings.variables, (Variables{{"BASE", "b"}}));
  EXPECT_THAT(plan.unused_arguments, ElementsAre("typo"));
}

TEST(Dockerfile, AnEntrypointDropsOnlyAnInheritedCommand) {
  EXPECT_EQ(stage_of("ENTRYPOINT [\"a\"]").settings.command, Words{});
  EXPECT_EQ(stage_of("CMD b $c\nENTRYPOINT [\"a\"]").settings.command, (Words{"/bin/sh", "-c", "b $c"}));
}

TEST(Dockerfile, CopyStartsAtTheContextAndTheWorkingFolder) {
  const Stage stage = stage_of(
      "WORKDIR /a\nWORKDIR b/../c/\nCOPY --link --chmod=0644 ../x/ /y . z\nCOPY [\"it's $BASE\", \".\"]");
  EXPECT_THAT(stage.steps.at(2).sources, ElementsAre("x", "y", "."));
  EXPECT_THAT(stage.steps.at(2).argv,
              ElementsAre(kCopier, "unpack", "--chmod", "0644", "--or-file", "/a/c/z"));
  EXPECT_THAT(stage.steps.at(3).sources, ElementsAre("it's b"));
  EXPECT_THAT(stage.steps.at(3).argv, ElementsAre(kCopier, "unpack", "/a/c"));
}

TEST(Dockerfile, PlansOnlyTheStagesThatTheTargetNeeds) {
  const std::string text =
      "FROM missing\nFROM a AS A\nFROM --platform=$BUILDPLATFORM b as b\nCOPY --from=a x y\nCOPY --from=1 x "
      "y\n"
      "COPY --from=c:1 x y";
  const BuildPlan plan = plan_of(text);
  ASSERT_EQ(plan.stages.size(), 2);
  const auto source = [&](std::size_t step) { return plan.stages[1].steps.at(step).from.value_or(Base{}); };
  EXPECT_EQ(std::get<std::size_t>(source(0)), 0);
  EXPECT_EQ(std::get<std::size_t>(source(1)), 0);
  EXPECT_EQ(std::get<Base>(source(2)).id, "c:1");
  EXPECT_EQ(plan_of(text, {.target = "a"}).stages.size(), 1);
  EXPECT_FALSE(try_plan(text, {.target = "c"}));
}

TEST(Dockerfile, RefusesWithTheLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"RUN --mount=type=cache a", "RUN --mount is not"},
      {"ONBUILD RUN a", "ONBUILD is not"},
      {"EXPOSE 80", "EXPOSE only describes"},
      {"RUM a", "\"RUM\" is not an instruction"},
      {"RUN", "RUN needs"},
      {"RUN []", "RUN needs"},
      {"RUN [1]", "the JSON form"},
      {"RUN caf\xe9", "this is not UTF-8"},
      {"RUN <<E\na\n E", "the here-document has no line"},
      {"ADD https://a.example/b /", "only local files"},
      {"COPY a", "give a source"},
      {"COPY --chmod=u+x a b", "--chmod takes"},
      {"COPY --chown a b", "--chown needs"},
      {"COPY --from=0 a b", "the stage \"0\" must come before"},
      {"COPY --from=$a a b", "--from takes no variables"},
      {"COPY --from=missing a b", "no such image"},
      {"ENV a", "ENV takes"},
      {"USER a b", "/user must be"},
      {"SHELL bash", "SHELL takes"},
      {"FROM a b", "FROM takes"},
      {"FROM a AS first", "two stages"},
      {"FROM $none", "the image's name"},
      {"FROM --platform=linux/s390x a", "the platform"}};
  for (const auto& [text, message] : cases) {
    const auto plan = try_plan("FROM a AS first\n" + text);
    EXPECT_THAT(plan ? "" : plan.error().message, StartsWith("line 2: " + message)) << text;
  }
  for (const char* text : {"", "ARG a", "RUN a\nFROM a", "# escape=x\nFROM a", "# syntax=other\nFROM a"}) {
    const auto plan = try_plan(text);
    EXPECT_THAT(plan ? "" : plan.error().message, StartsWith("line 1: ")) << text;
  }
}

TEST(Dockerfile, AVariableCannotGrowWithoutBound) {
  std::string text = "FROM a\nARG a=x\n";
  for (int line = 0; line < 64; ++line) text += "ARG a=$a$a\n";
  EXPECT_FALSE(try_plan(text));
}

TEST(IgnoreRules, TheLastRuleThatMatchesDecides) {
  using enum copier::Visibility;
  const auto rules = IgnoreRules::parse(
      "\xef\xbb\xbf*.md\r\n#a\n !README.md "
      "\n/x/../tmp/\n**/*.pyc\n*/?.o\nlogs/**\nvendor\n!vendor/*/keep\n**.bak\n.\n");
  ASSERT_TRUE(rules);
  for (const char* path :
       {"a.md", "tmp", "tmp/a/b", "a.pyc", "a/b/c.pyc", "a/b.o", "logs/a", "vendor/a/b", "a/b.bak"}) {
    EXPECT_EQ(rules->visibility_of(path), hidden) << path;
  }
  for (const char* path :
       {"README.md", "a/b.md", "#a", "a/tmp", "b.o", "a/b/c.o", "logs", "vendor/a/keep/b"}) {
    EXPECT_EQ(rules->visibility_of(path), shown) << path;
  }
  for (const char* path : {"vendor", "vendor/a"}) {
    EXPECT_EQ(rules->visibility_of(path), only_for_contents) << path;
  }
  for (const char* text : {"!", "a[b"}) EXPECT_FALSE(IgnoreRules::parse(text)) << text;
}

}  // namespace
}  // namespace sandboxd::build
