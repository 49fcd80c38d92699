#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/sys/result.h"

namespace sandboxd::cli {

inline constexpr int kDidNotRun = 125;

// Exact bytes to a file or pipe. On a terminal, control characters but line breaks and tabs are escaped.
Result<> print(int fd, std::string_view bytes);
Result<> print_line(std::string_view line);
// For a program in a cell that draws on the user's terminal. It may move the cursor and set colours, but the
// strings that reach further, such as to the clipboard or the window's title, are taken out.
class ScreenFilter {
 public:
  std::string pass(std::string_view bytes);

 private:
  enum class State : std::uint8_t { text, after_escape, after_c2, in_string };
  State state_ = State::text;
};

// One line on stderr, from sbx itself.
void complain(std::string_view message);
// A line for each row, with the columns lined up and control characters escaped.
std::vector<std::string> table_lines(const std::vector<std::vector<std::string>>& rows);
Result<> print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace sandboxd::cli
