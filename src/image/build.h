#pragma once

#include <string>

#include "image/recipe.h"
#include "image/store.h"

namespace sandboxd {

// A flat image. The store shows either the whole new image or no change. Needs root.
Result<Manifest> build_image(const Recipe& recipe, const ImageStore& store, const Announce& announce);

// For a recipe with `system`: gives a tar archive of its root, made in `scratch`.
Result<Fd> bootstrap_system(const Recipe& recipe, const std::string& scratch);

}  // namespace sandboxd
