#pragma once

#include <string>
#include <vector>

#include "sys/result.h"

namespace sandboxd {

struct Recipe {
  std::string name;
  std::vector<std::string> debs;  // besides those of every image
  std::string requirements;       // the path of a pip requirements file with hashes
  std::string prepare;            // Python that runs once, to fill caches in the home folder
};

// The name is the file's, without ".json".
Result<Recipe> load_recipe(const std::string& path);

}  // namespace sandboxd
