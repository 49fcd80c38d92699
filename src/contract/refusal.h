#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "sys/result.h"

namespace sandboxd {

enum class Reason : std::uint8_t {
  invalid_request,
  policy_denied,
  unauthorized,
  not_found,
  too_large,
  busy,
  unavailable,
  file_error,
  expired,
  approval_denied
};

// Why a request got an error in place of a result.
struct Refusal {
  Reason reason{};
  std::string message;
  std::string field;     // a JSON pointer, where one field is the cause
  int error_number = 0;  // of a file_error
  std::string path;
  std::string job;  // the one that a replayed job has been accepted as
};

template <class T = void>
using Checked = Result<T, Refusal>;

std::unexpected<Refusal> refuse(Reason reason, std::string message, std::string field = {});
// `operation` is a verb, such as "read".
Refusal file_refusal(std::string_view operation, std::string path, int error_number, std::string field);
std::string_view name_of(Reason reason);

}  // namespace sandboxd
