#pragma once

#include <algorithm>
#include <cstdint>

#include "contract/field.h"

namespace sandboxd {

// From the least guarded to the most.
enum class Classification : std::uint8_t { open, internal, confidential, regulated };

inline Names classification_names() { return {"public", "internal", "confidential", "regulated"}; }

inline std::string name_of(Classification level) {
  return std::string(classification_names().at(std::to_underlying(level)));
}

inline Checked<Classification> parse_classification(const Field& field) {
  if (!field) return Classification::internal;
  const Names names = classification_names();
  return static_cast<Classification>(std::ranges::find(names, TRY(field.one_of(names, {}))) - names.begin());
}

}  // namespace sandboxd
