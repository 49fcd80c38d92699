#pragma once

#include <string>

#include "base/codec/json.h"

namespace sandboxd::mcp {

// What a model is told of a display that has no picture for it. `forms` is the bundle's data, by MIME type.
// The Python adapters have the same rules in integrations/_displays.py.
std::string display_text(const Json& forms);

}  // namespace sandboxd::mcp
