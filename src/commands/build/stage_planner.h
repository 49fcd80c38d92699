#pragma once

#include <span>

#include "commands/build/planner.h"

namespace sandboxd::build {

// What an instruction sees of those before it.
struct Scope {
  ImageSettings settings;
  Variables arguments;
};

// What a stage sees of the build.
struct Surroundings {
  char escape;
  const Variables& given_arguments;
  const Variables& global_arguments;                                   // those before the first FROM
  std::function<Result<Source>(const std::string& name)> find_source;  // for --from
};

// Turns the instructions after one FROM into steps, and leaves `scope` as it is after them.
Result<std::vector<Step>> plan_steps(std::span<const Instruction> instructions,
                                     const Surroundings& surroundings, Scope& scope);

}  // namespace sandboxd::build
