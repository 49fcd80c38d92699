#include "inside/init/cell_arguments.h"

#include <algorithm>

#include "base/sys/files.h"

namespace sandboxd {

Result<CellArguments> CellArguments::parse(std::span<const std::string> arguments) {
  if (arguments.size() == 1) {
    return CellArguments{arguments.front() == "any_user" ? wire::Users::any : wire::Users::sandbox};
  }
  const auto separator = std::ranges::find(arguments, "--");
  if (separator - arguments.begin() < 2 || arguments.end() - separator < 2) {
    return fail("only sandboxd starts this program");
  }
  CellArguments cell{.switches = {.native_code = arguments.front() == "native",
                                  .programs = {arguments.begin() + 2, separator},
                                  .interpreter = *(separator + 1)},
                     .template_command = {separator + 1, arguments.end()}};
  cell.template_limits.memory_mib = leading_number(arguments[1]).value_or(0);
  return cell;
}

}  // namespace sandboxd
