#pragma once

#include <functional>
#include <string>

#include "image/recipe.h"
#include "image/store.h"

namespace sandboxd {

// The store shows either the whole new image or no change. `announce` is told of each step. Needs root.
Result<Manifest> build_image(const Recipe& recipe, const ImageStore& store,
                             const std::function<void(const std::string&)>& announce);

}  // namespace sandboxd
