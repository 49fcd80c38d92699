#pragma once

#include <string>

#include "base/sys/files.h"

namespace sandboxd {

struct Options {
  std::string config_file, socket, state_folder, image_folder, policy_folder, extra_policy_folder;
  std::string prefix;   // of bin/, libexec/ and share/
  int private_fd = -1;  // the one connection of a private daemon

  [[nodiscard]] bool is_private() const { return private_fd >= 0; }
  [[nodiscard]] std::string part(const std::string& name) const {
    return prefix + "/libexec/sandboxd/" + name;
  }
  Result<Fd> open_program(const std::string& name) const { return open_at(AT_FDCWD, part(name), O_RDONLY); }
};

}  // namespace sandboxd
