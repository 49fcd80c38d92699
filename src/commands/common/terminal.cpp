#include "commands/common/terminal.h"

#include <algorithm>

#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd::cli {

namespace {

std::string for_a_terminal(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t kept = std::min(bytes.find_first_of("\n\r\t"), bytes.size());
    text.append(printable(bytes.substr(0, kept))).append(bytes.substr(kept, 1));
    bytes.remove_prefix(std::min(kept + 1, bytes.size()));
  }
  return text;
}

// In characters, though some take two columns.
std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(
      text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80; }));
}

}  // namespace

Result<> print(int fd, std::string_view bytes) {
  Result<> written = ::isatty(fd) == 0 ? write_all(fd, bytes) : write_all(fd, for_a_terminal(bytes));
  if (!written && fd == STDOUT_FILENO) return fail("write to stdout", written.error().code);
  return written;
}

Result<> print_line(std::string_view line) { return print(STDOUT_FILENO, std::string(line) + '\n'); }

std::string ScreenFilter::pass(std::string_view bytes) {
  constexpr char kEscape = '\x1b';
  constexpr char kC2 = '\xc2';  // UTF-8 has a second form of each control after that byte
  std::string passed;
  for (const char byte : bytes) {
    const auto code = static_cast<unsigned char>(byte);
    const State before = std::exchange(state_, State::text);
    if (byte == kEscape || (byte == kC2 && before != State::in_string)) {
      state_ = byte == kEscape ? State::after_escape : State::after_c2;
    } else if (before == State::in_string) {
      if (byte != '\a' && byte != '\n') state_ = before;
    } else if (before == State::after_escape && std::string_view("]P_^Xk").contains(byte)) {
      state_ = State::in_string;
    } else if (before == State::after_escape && code >= ' ' && code <= '~') {
      if (byte != '\\') passed.append({kEscape, byte});  // which only ends a string
    } else if (before == State::after_c2) {
      if (code >= 0xa0) passed.append({kC2, byte});
    } else {
      passed += byte;
    }
  }
  return passed;
}

void complain(std::string_view message) {
  std::ignore = write_all(STDERR_FILENO, "sbx: " + printable(message) + '\n');
}

std::vector<std::string> table_lines(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(printable(row[column])));
    }
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line.append(cell).append(widths[column] - width_of(cell) + 2, ' ');
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

Result<> print_table(const std::vector<std::vector<std::string>>& rows) {
  for (const std::string& line : table_lines(rows)) TRY(print_line(line));
  return {};
}

}  // namespace sandboxd::cli
