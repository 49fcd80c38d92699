#include "inside/init/cell_arguments.h"

#include <algorithm>

namespace sandboxd {

Result<CellArguments> CellArguments::parse(std::span<const std::string> arguments) {
  if (arguments.size() == 1) {
    return CellArguments{arguments.front() == "any_user" ? wire::Users::any : wire::Users::sandbox};
  }
  const auto separator = std::ranges::find(arguments, "--");
  if (separator == arguments.begin() || arguments.end() - separator < 2) {
    return fail("only sandboxd starts this program");
  }
  return CellArguments{.switches = {.native_code = arguments.front() == "native",
                                    .programs = {arguments.begin() + 1, separator},
                                    .interpreter = *(separator + 1)},
                       .template_command = {separator + 1, arguments.end()}};
}

}  // namespace sandboxd
