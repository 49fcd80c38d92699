#pragma once

#include <optional>
#include <string>
#include <vector>

#include "contract/image_settings.h"

// The files of the Container Device Interface, in which a driver's tools describe the host's GPUs.
namespace sandboxd::loader {

// What is taken of a `containerEdits`. Hooks are not.
struct CdiEdits {
  struct Part {
    std::string path, host_path;
    std::optional<std::uint64_t> device;  // of a node, if the file gives its numbers
  };

  std::vector<Part> nodes, mounts;
  Variables variables;
};

struct CdiDevice {
  std::string name;  // with its kind, as "nvidia.com/gpu=0"
  CdiEdits own, common;
};

struct CdiFiles {
  std::vector<CdiDevice> devices;
  std::string problem;  // of the last file that cannot be used

  // A device of a later file replaces one of the same name.
  static CdiFiles read(const std::vector<std::string>& folders);
};

}  // namespace sandboxd::loader
