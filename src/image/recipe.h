#pragma once

#include <string>
#include <vector>

#include "image/manifest.h"

namespace sandboxd {

struct Recipe {
  std::string name;
  bool is_system = false;         // installed by dpkg, and imported as a layer
  std::vector<std::string> debs;  // besides those of every image
  std::string requirements;       // the path of a pip requirements file
  std::string prepare;            // Python that runs once, to fill caches in the home folder
  std::string python;             // a version from conda-forge, in place of the distribution's
  std::vector<std::string> pip;
  std::vector<Package> locked;  // in a lock, every package

  [[nodiscard]] bool is_lock() const { return !locked.empty(); }
  [[nodiscard]] std::vector<Package> locked_of(std::string_view kind) const;
  // A recipe that gives exactly these packages again.
  [[nodiscard]] Json lock(const std::vector<Package>& packages) const;
};

// The name is the file's, without ".json", ".lock" or both.
Result<Recipe> load_recipe(const std::string& path);

}  // namespace sandboxd
