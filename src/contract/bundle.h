#pragma once

#include <string>

#include "codec/json_fwd.h"

namespace sandboxd {

// A Jupyter MIME bundle, as the job's own word.
struct Bundle {
  std::string parts;  // the payload of a `display` frame

  // Parts that are malformed are left out.
  [[nodiscard]] Json to_json() const;
};

}  // namespace sandboxd
