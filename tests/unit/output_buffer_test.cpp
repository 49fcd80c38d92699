#include "contract/output_buffer.h"

#include <gtest/gtest.h>

namespace sandboxd {
namespace {

TEST(OutputBuffer, KeepsHeadAndTailHoweverTheStreamIsCut) {
  const std::string stream = "abcdefghijklmnopqrstuvwxyz";
  for (std::size_t size = 1; size <= stream.size(); ++size) {
    OutputBuffer buffer(7);
    for (std::size_t at = 0; at < stream.size(); at += size) buffer.add(stream.substr(at, size));
    EXPECT_EQ(buffer.text(), "abc\n[... 19 bytes left out ...]\nwxyz") << size;
    EXPECT_EQ(buffer.text(2), "a\n[... 24 bytes left out ...]\nz") << size;
  }
}

TEST(OutputBuffer, WhatHasSettledStaysTheStartOfTheText) {
  for (std::size_t limit = 0; limit < 20; ++limit) {
    OutputBuffer buffer(limit);
    std::string streamed;
    for (const char byte : std::string("a€é😀€€€€€€")) {
      buffer.add({&byte, 1});
      ASSERT_TRUE(buffer.settled().starts_with(streamed));
      streamed = buffer.settled();
      ASSERT_TRUE(buffer.text().starts_with(streamed));
    }
  }
}

TEST(OutputBuffer, ALimitOfZeroKeepsOnlyTheCount) {
  OutputBuffer buffer(0);
  EXPECT_EQ(buffer.text(), "");
  buffer.add("abc");
  EXPECT_EQ(buffer.text(), "[... 3 bytes left out ...]\n");
}

}  // namespace
}  // namespace sandboxd
