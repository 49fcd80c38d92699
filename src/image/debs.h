#pragma once

#include <string>
#include <vector>

#include "image/manifest.h"
#include "image/tool.h"

// Packages come through the host's own apt, with its settings. No package's scripts are run.
namespace sandboxd {

// Fetches package lists into `scratch`, and gives the options with which apt-get and apt-cache use them.
Result<Command> update_private_apt(const std::string& scratch);
// Gives the paths of the .deb files, with all that they depend on.
Result<std::vector<std::string>> download_debs(const std::vector<std::string>& names,
                                               const std::string& scratch);
Result<Package> unpack_deb(const std::string& deb, const std::string& root);

}  // namespace sandboxd
