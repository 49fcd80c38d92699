#include "contract/comparison.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <random>
#include <regex>
#include <string>
#include <vector>

namespace sandboxd {
namespace {

struct Comparer {
  Compare how;
  std::optional<double> tolerance = std::nullopt;

  bool in_pieces(std::string_view expected, std::string_view output, std::size_t size) const {
    const auto comparison = compare_with(expected, how, tolerance);
    for (std::size_t at = 0; at < output.size(); at += size) comparison->add(output.substr(at, size));
    return comparison->finish();
  }

  // Also checks that the cutting makes no difference.
  bool operator()(std::string_view expected, std::string_view output) const {
    const bool passes = in_pieces(expected, output, output.size());
    for (const std::size_t size : {1U, 2U, 3U, 7U, 300U}) {
      EXPECT_EQ(in_pieces(expected, output, size), passes) << expected << " | " << output << " | " << size;
    }
    return passes;
  }
};

constexpr Comparer kByBytes{Compare::exact};
constexpr Comparer kByLines{Compare::lines};
constexpr Comparer kByTokens{Compare::tokens};
constexpr Comparer kByNearTokens{Compare::tokens, 1e-6};
constexpr Comparer kByJson{Compare::json};
constexpr Comparer kByNearJson{Compare::json, 1e-6};

using Outputs = std::initializer_list<std::string_view>;

void expect_verdicts(const Comparer& passes, std::string_view expected, Outputs right, Outputs wrong) {
  EXPECT_TRUE(passes.how != Compare::json || is_comparable_json(expected)) << expected;
  for (const auto output : right) EXPECT_TRUE(passes(expected, output)) << expected << " | " << output;
  for (const auto output : wrong) EXPECT_FALSE(passes(expected, output)) << expected << " | " << output;
}

TEST(Comparison, ExactWantsEveryByte) {
  expect_verdicts(kByBytes, "a\n", {"a\n"}, {"", "a", "a\r\n", "a\n\n"});
  expect_verdicts(kByBytes, "", {""}, {"\n"});
}

TEST(Comparison, LinesIgnoreOnlySpaceAtTheirEndsAndEmptyLastLines) {
  expect_verdicts(kByLines, "a b \r\n\r\nc\r\n", {"a b\n\nc", "a b\t \n \nc \n\n \n"},
                  {"a b\nc", "a  b\n\nc", " a b\n\nc", "\na b\n\nc", "a b\n\nc\nd", "a b\n\n", "a\n\nc"});
  expect_verdicts(kByLines, "\n", {"", " \n\n"}, {"a", "\n\na", "\v"});
}

TEST(Comparison, TokensAreTextWithoutATolerance) {
  expect_verdicts(kByTokens, "7 ab\n1.0\n", {"7 ab 1.0", "\n 7\v\fab\r\n1.0\t\f"},
                  {"007 ab 1.0", "7 ab 1.00", "7 ab 1.", "7 a b 1.0", "7ab 1.0", "7 ab", "7 ab 1.0 0"});
  expect_verdicts(kByTokens, "", {"", " \f"}, {"0"});
}

TEST(Comparison, ToleranceOfTokensIsAbsoluteOrRelativeAndOnlyForPlainNumbers) {
  expect_verdicts(
      kByNearTokens, "0", {"0.0000009", "-1e-7", "+.0", "0.", "1e-999"},
      {"", "0.000002", "nan", "-nan", "inf", "1e999", "0x0", "0e", "+-0", "+", ".", "0,0", "0 0"});
  expect_verdicts(kByNearTokens, "x 1e9", {"x 1000000999"}, {"x 1000001001", "X 1e9", "x 1e", "x 1e9 0"});
  expect_verdicts(kByNearTokens, "inf nan 1e999", {"inf  nan 1e999"}, {"1e999 nan 1e999", "inf nan 2e999"});
  expect_verdicts({Compare::tokens, 2}, "1e308", {"0"}, {"inf", "-1.7e308"});
}

TEST(Comparison, JsonIgnoresSpaceAndTheOrderOfKeys) {
  expect_verdicts(
      kByJson, R"({"a": [1, {"b": null}, []], "b": {}})", {" {\"b\":{ },\r\n\"a\":[1,{\"b\":null},[ ]]}\n"},
      {R"({"a":[1,{"b":null},[]]})", R"({"a":[1,{"b":null},[]],"b":{},"c":1})",
       R"({"a":[1,{"b":null},[]],"b":[]})", R"({"a":[1,{},[]],"b":{}})", R"({"a":[1,{"b":null}],"b":{}})",
       R"({"a":[1,{"b":null},[],1],"b":{}})", R"({"a":[{"b":null},1,[]],"b":{}})"});
  expect_verdicts(kByJson, "[[1],2]", {"[[1], 2]"},
                  {"[[1,2]]", "[[],1,2]", "[[1],2,]", "[[1],2]]", "[[1],2] 1"});
  expect_verdicts(kByJson, "1", {"1\n", "1.0"}, {"", "1 .0", "1 1", "01", "+1", "1.", "\"1\"", "[1]", "1\f"});
}

TEST(Comparison, JsonNumbersEqualAsInPython) {
  expect_verdicts(kByJson, "0", {"-0", "-0.0", "0e5", "1e-999"}, {"false", "null", "1e-300"});
  expect_verdicts(kByJson, "true", {" true"}, {"1", "True", "\"true\""});
  expect_verdicts(kByJson, "0.1", {"1E-1", "0.1000000000000000000001"}, {"0.10000000000000002"});
  expect_verdicts(kByJson, "9007199254740993", {}, {"9007199254740992", "9007199254740993.0"});
  expect_verdicts(kByJson, "1e23", {"99999999999999991611392"}, {"100000000000000000000000"});
  expect_verdicts(kByJson, "[NaN, Infinity, -Infinity]", {"[NaN,Infinity,-Infinity]"},
                  {"[NaN,1e999,-Infinity]", "[NaN,Infinity,Infinity]", "[null,Infinity,-Infinity]"});
  const std::string huge(20'000, '7');
  expect_verdicts(kByJson, huge, {" " + huge}, {huge + "7", huge.substr(1) + "8", huge + ".0"});
}

TEST(Comparison, ToleranceNeverPassesOneJsonIntegerForAnother) {
  expect_verdicts(kByNearJson, "1000000007", {"1000000007.0000002"}, {"1000000008", "1000000008.0"});
  expect_verdicts(kByNearJson, "1000000000000000000000000000001", {}, {"1e30"});
  expect_verdicts(kByNearJson, "[1e9, 0.0]", {"[1000000008, 1e-7]"},
                  {"[1000001001, 0]", "[NaN, 0]", "[Infinity, 0]", "[1e999, 0]", "[1e9, false]"});
  expect_verdicts(kByNearJson, R"("1.0")", {}, {"1.0", R"("1.00")"});
}

TEST(Comparison, JsonStringsAreDecoded) {
  expect_verdicts(kByJson, R"("aé€😀/\n")", {R"("\u0061\u00E9\u20ac\ud83d\ude00\/\u000a")"},
                  {"\"aé€😀/\n\"", R"("aé€\ude00\ud83d/\n")"});
  expect_verdicts(kByJson, R"("\ud83d")", {R"("\uD83D")"},
                  {R"("\ud83e")", R"("\ufffd")", "\"\xed\xa0\xbd\"", "\"\xff\xd8\x3d\""});
  expect_verdicts(kByJson, R"(["\ud83d", "\ude00", "\ud83d\t\ude00", "\ud83d😀"])",
                  {R"(["\uD83D","\uDE00","\ud83d\u0009\ude00","\ud83d\ud83d\ude00"])"}, {});
}

TEST(Comparison, ARepeatedKeyMatchesNothing) {
  expect_verdicts(kByJson, R"({"a":1})", {}, {R"({"a":1,"a":2})", R"({"a":2,"a":1})", R"({"a":1,"a":1})"});
  expect_verdicts(kByJson, R"({"a":1,"b":1})", {}, {R"({"a":1,"\u0061":1})"});
}

TEST(Comparison, SaysWhichJsonItCannotRead) {
  for (const char* text :
       {"", " ", "[1,]", "{1:2}", R"({"a"})", R"({"a":})", "[}", "]", "1 2", "1,", "'a'", "nan", "-", "1e999",
        R"("\x")", R"("\u12")", "\"\xc3\"", R"({"a":1,"\u0061":1})", "[1:2]"}) {
    EXPECT_FALSE(is_comparable_json(text)) << text;
  }
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  expect_verdicts(kByJson, nested(10'000), {" " + nested(10'000)}, {nested(1'000'000)});
  EXPECT_FALSE(is_comparable_json(nested(1'000'000)));
}

TEST(Comparison, IgnoresTheBomOfWhatIsExpectedUnlessExact) {
  for (const Comparer& passes : {kByLines, kByTokens, kByJson}) {
    expect_verdicts(passes, "\xef\xbb\xbf[]\r\n", {"[]"}, {});
  }
  expect_verdicts(kByBytes, "\xef\xbb\xbf[]", {"\xef\xbb\xbf[]"}, {"[]"});
}

TEST(Comparison, APrefixNeverPasses) {
  const std::string expected = "[\"" + std::string(600, 'a') + "\",\n 12, {\"b\": 345}]";
  for (const Comparer& passes : {kByBytes, kByLines, kByTokens, kByNearTokens, kByJson, kByNearJson}) {
    for (std::size_t size = 0; size <= expected.size(); ++size) {
      EXPECT_EQ(passes.in_pieces(expected, expected.substr(0, size), 512), size == expected.size()) << size;
    }
  }
}

TEST(Comparison, AnEndlessOutputTakesNoMemory) {
  const auto allocated = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
  for (const Comparer& passes : {kByBytes, kByLines, kByNearTokens, kByNearJson}) {
    for (const auto& [start, filler] :
         {std::pair{"[ ", ' '}, {"[1]", '\n'}, {"[1.", '0'}, {"[\"", 'a'}, {"", '['}}) {
      const std::string piece(std::size_t{1} << 16U, filler);
      const auto comparison = compare_with("[1]", passes.how, passes.tolerance);
      const std::size_t before = allocated();
      comparison->add(start);
      for (int count = 0; count < 8; ++count) comparison->add(piece);
      EXPECT_LT(allocated(), before + piece.size());
    }
  }
}

// Short texts of few letters often nearly match. The regular expressions say what each mode means.
TEST(Comparison, AgreesWithAPlainDefinitionHoweverTheOutputIsCut) {
  const std::regex line_ends("[ \t\r]+(?=\n)|[ \t\r\n]+$");
  const std::regex gaps("\\s+");
  const auto lines = [&](const std::string& text) { return std::regex_replace(text, line_ends, ""); };
  const auto tokens = [&](const std::string& text) {
    return std::regex_replace(" " + text + " ", gaps, " ");
  };
  // NOLINTNEXTLINE(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp): the same texts on every run
  std::mt19937 random(1);
  const auto with_more = [&](std::string text, int count) {
    constexpr std::string_view kLetters = "10.  \n\n\r\t\f";
    while (count-- > 0) text.insert(random() % (text.size() + 1), 1, kLetters[random() % kLetters.size()]);
    return text;
  };
  for (int round = 0; round < 3000; ++round) {
    const std::string common = with_more("", round % 8);
    const std::string expected = with_more(common, round % 3);
    const std::string output = with_more(common, round % 5);
    ASSERT_EQ(kByBytes(expected, output), expected == output);
    ASSERT_EQ(kByLines(expected, output), lines(expected) == lines(output)) << expected << '|' << output;
    ASSERT_EQ(kByTokens(expected, output), tokens(expected) == tokens(output)) << expected << '|' << output;
    ASSERT_GE(kByNearTokens(expected, output), kByTokens(expected, output));
    if (is_comparable_json(expected) && is_comparable_json(output)) {
      ASSERT_EQ(kByJson(expected, output), std::stod(expected) == std::stod(output));
    }
  }
}

}  // namespace
}  // namespace sandboxd
