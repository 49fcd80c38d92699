#pragma once

#include "base/codec/json.h"

namespace sandboxd::cli {

// The result of a job with cases, as people read it.

// A row for each case, under its `name` if it has been given one. `cases` are those of the job, or null where
// they are not at hand.
Result<> print_verdicts(const Json& result, const Json& cases);
Result<> print_score(std::size_t passed, std::size_t count);
// False where the job was ended by something that is not the program's doing.
bool has_verdict(const Json& result);

}  // namespace sandboxd::cli
