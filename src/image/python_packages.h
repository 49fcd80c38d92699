#pragma once

#include <string>
#include <vector>

#include "image/recipe.h"

// Python and its wheels come through micromamba and pip, so that the host's mirrors and proxies apply.
namespace sandboxd {

inline constexpr const char* kCondaPrefix = "/opt/python";

// The recipe's CPython from conda-forge, with pip, or exactly the conda packages of its lock.
Result<std::vector<Package>> install_conda_python(const Recipe& recipe, const std::string& root,
                                                  const std::string& scratch);

// The recipe's wheels, or exactly those of its lock, for the interpreter that `manifest` names.
Result<std::vector<Package>> install_wheels(const Recipe& recipe, const Manifest& manifest,
                                            const std::string& root, const std::string& scratch);

}  // namespace sandboxd
