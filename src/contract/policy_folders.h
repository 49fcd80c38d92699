#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/sys/result.h"

namespace sandboxd {

// The daemon's folders of policies: `main_folder` and `extra_folder`, or where one is empty, its default.
// `prefix` is where sandboxd is installed.
std::vector<std::string> choose_policy_folders(const std::string& main_folder,
                                               const std::string& extra_folder, const std::string& prefix,
                                               const std::function<bool(const char* path)>& is_there);

// The folders in which a policy finds the one that it extends. A file hides those of its name in earlier
// folders.
struct PolicyFolders {
  std::vector<std::string> folders;
  // Fails with ENOENT where there is no such file.
  std::function<Result<std::string>(const std::string& path)> read_file;

  // The text of a valid policy, with its base and its warm-up's file taken in, so that its hash covers them.
  // Errors start with the path of the file to mend.
  [[nodiscard]] Result<std::string> read_policy(const std::string& path) const;
};

}  // namespace sandboxd
