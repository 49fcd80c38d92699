#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/codec/json_fwd.h"
#include "base/sys/result.h"
#include "contract/cause.h"

namespace sandboxd {

// Why a request got an error in place of a result.
struct Refusal {
  Cause cause{};
  std::string message;
  std::string field;     // a JSON pointer, where one field is the cause
  int error_number = 0;  // of a file_error
  std::string path;
  std::string job;  // the one that a replayed job has been accepted as

  [[nodiscard]] Reason reason() const { return reason_of(cause); }
};

template <class T = void>
using Checked = Result<T, Refusal>;

std::unexpected<Refusal> refuse(Cause cause, std::string message, std::string field = {});
// `operation` is a verb, such as "read".
Refusal file_refusal(std::string_view operation, std::string path, int error_number, std::string field);
Refusal unknown_user(const std::string& user);

// The `data` of its JSON-RPC error.
Json error_data(const Refusal& refusal);

}  // namespace sandboxd
