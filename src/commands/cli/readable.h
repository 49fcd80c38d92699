#pragma once

#include <string>

#include "base/codec/json.h"

namespace sandboxd::cli {

// JSON as people read it.

inline constexpr const char* kEmulationWarning = "the microVM is emulated, which is no security boundary";

// On one line, with a string as it is and a list's items between commas.
std::string in_words(const Json& value);
// A number of bytes, to a tenth of a MiB. A daemon that is too old to give it gets "-".
std::string in_mib(const Json& bytes);
// A timestamp without its fraction.
std::string to_the_second(const Json& time);
// The user's name, or else the uid, and then any name that a gateway gave.
std::string name_of_caller(const Json& caller);
// Each as NAME=VALUE.
std::string labels_of(const Json& job);
// The exact bytes of a text such as a result's `stdout`, which has a twin in base64 if it is not UTF-8.
std::string stream_of(const Json& holder, const std::string& name);
// The tier of a contract or of a policy, and whether it is emulated.
std::string isolation_of(const Json& holder);
// A row for each member of an object.
Result<> print_members(const Json& object);

}  // namespace sandboxd::cli
