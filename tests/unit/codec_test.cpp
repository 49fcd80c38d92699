#include <gmock/gmock.h>

#include <cerrno>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/lines.h"
#include "base/codec/text.h"

namespace sandboxd {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> lines_of(std::string_view stream, std::size_t piece_size) {
  LineReader reader(4);
  std::vector<std::string> lines;
  const auto take_all = [&] {
    while (const auto line = reader.next()) {
      lines.push_back(std::to_string(line->number) + ":" + (line->is_too_long ? "long" : line->text));
    }
  };
  for (std::size_t at = 0; at < stream.size(); at += piece_size) {
    reader.add(stream.substr(at, piece_size));
    take_all();
  }
  reader.finish();
  take_all();
  return lines;
}

TEST(LineReader, GivesTheSameLinesHoweverTheStreamIsCut) {
  for (std::size_t size = 1; size < 30; ++size) {
    EXPECT_THAT(lines_of("abcd\r\n\n \r\nabcdefghij\nabcde\nz", size),
                ElementsAre("1:abcd", "4:long", "5:long", "6:z"))
        << size;
  }
}

TEST(LineReader, KeepsWhatFollowsALineThatFillsMostOfIt) {
  const std::string long_line(100, 'a');
  LineReader reader(long_line.size());
  reader.add(long_line + "\r\nraw" + "next\n");
  EXPECT_EQ(reader.next().value_or(LineReader::Line{}).text, long_line);
  EXPECT_EQ(reader.take_raw(3), "raw");
  EXPECT_EQ(reader.next().value_or(LineReader::Line{}).text, "next");
}

TEST(Json, AllowsExactlyTheStatedDepth) {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(64)));
  EXPECT_EQ(parse_json(nested(65)).error().code, E2BIG);
}

TEST(Json, RefusesWhatIsAmbiguous) {
  EXPECT_THAT(parse_json(R"({"a": 1, "a": 2})").error().message, HasSubstr("twice"));
  EXPECT_THAT(parse_json(std::string("{\0}\0", 4)).error().message, HasSubstr("UTF-16"));
}

TEST(Json, ErrorsDoNotRepeatTheText) {
  EXPECT_THAT(parse_json(R"({"a": "private)").error().message, Not(HasSubstr("private")));
}

TEST(Content, RoundTripsEveryByte) {
  std::string bytes;
  for (int value = 255; value >= 0; --value) {
    bytes += static_cast<char>(value);
    EXPECT_EQ(from_content(to_content(bytes)), bytes);
  }
  EXPECT_EQ(to_content("é"), "é");
}

TEST(Base64, TakesLineBreaksButNoOtherStrangers) {
  EXPECT_EQ(from_base64("YW\r\nJj\n"), "abc");
  for (const char* text : {"YWJ", "YW-j", "YQ==YQ==", "="}) {
    EXPECT_EQ(from_base64(text), std::nullopt) << text;
  }
}

TEST(Sha256, MatchesTheStandardsExample) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("é\x1b[\n\xc2\x9b\xff"), R"(é\u001b[\n\u009b\xff)");
}

}  // namespace
}  // namespace sandboxd
