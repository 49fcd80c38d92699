#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sys/result.h"

namespace sandboxd::cli {

// Exact bytes to a file or pipe. On a terminal, control characters other than line breaks and tabs are
// escaped.
Result<> print(int fd, std::string_view bytes);
Result<> print_line(std::string_view line);
// One line on stderr, from sbx itself.
void complain(std::string_view message);
Result<> print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace sandboxd::cli
