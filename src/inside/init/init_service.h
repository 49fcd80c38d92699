#pragma once

#include <functional>
#include <string_view>

#include "base/sys/result.h"
#include "wire/realm.h"

namespace sandboxd {

// How init, or its stand-in in a guest, comes to look at the job's files.
struct InitRules {
  wire::Users users{};
  std::string_view filter;
  // Each leaves it no more authority than that takes.
  std::function<Result<>()> become_file_server, become_collector;
  wire::ShownLimits limits;  // those that the cell was made with
};

// Carries out the frames to init. Returns only when the socket fails.
Result<> serve_supervisor(int socket, const InitRules& rules);

}  // namespace sandboxd
