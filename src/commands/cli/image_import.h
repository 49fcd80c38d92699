#pragma once

#include "image/recipe.h"

namespace sandboxd::cli {

// For a recipe with `system`, whose files are imported as any other root's are.
Result<int> build_system_image(const std::string& folder, const Recipe& recipe);

}  // namespace sandboxd::cli
