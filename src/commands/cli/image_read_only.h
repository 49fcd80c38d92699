#pragma once

#include "image/layer_stack.h"

namespace sandboxd::cli {

// Adds what read-only cells need to an image, and its Python and packages to its manifest. Of an image that
// they cannot use, it says why and changes nothing. `readable` are paths for their jobs to read.
Result<> prepare_for_read_only(LayerStack& stack, Manifest& manifest,
                               const std::vector<std::string>& readable);

}  // namespace sandboxd::cli
