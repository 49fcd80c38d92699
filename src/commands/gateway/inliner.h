#pragma once

#include "base/codec/json.h"

namespace sandboxd::gateway {

// Puts into a result the artifacts that did not come with it, since no route reads them later.
class Inliner {
 public:
  // Artifacts that would pass 64 MiB in all are listed as skipped.
  explicit Inliner(Json result);

  // The next that lacks its content, or null.
  const Json* wanted();
  void give(std::string_view bytes);
  Json take() { return std::move(result_); }

 private:
  Json result_;
  std::size_t next_ = 0;
};

}  // namespace sandboxd::gateway
