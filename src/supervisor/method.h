#pragma once

#include <functional>
#include <memory>

#include "supervisor/connection.h"

namespace sandboxd {

struct Asked {
  const std::shared_ptr<Call>& call;
  Field params;
  rpc::Request& request;

  // A job that is there but wrong is refused later, where that is audited.
  [[nodiscard]] Checked<Checked<Job>*> job() const {
    if (!request.job) return params["job"].must_be("an object");
    return &*request.job;
  }

  // The param `content`, which may have come raw, or be absent.
  [[nodiscard]] Checked<std::string> piece() const {
    if (!params["content"]) return "";
    std::string bytes = TRY(parse_content_unless_raw(params["content"]));
    if (bytes.size() > kMaxPieceBytes) return std::unexpected(rpc::too_long_piece());
    return request.raw_size ? std::move(request.raw) : std::move(bytes);
  }
};

// One method of the socket API. `serve` answers the call, now or later, or gives a refusal.
struct Method {
  std::string_view name;
  std::function<Checked<>(const Asked&)> serve;
  Names params;
};

}  // namespace sandboxd
