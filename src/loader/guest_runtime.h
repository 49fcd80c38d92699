#pragma once

#include <string>

#include "contract/policy.h"
#include "image/store.h"
#include "wire/guest.h"

namespace sandboxd::loader {

// What runs a policy's guests, if it has any.
struct GuestRuntime {
  wire::Runtime kind = wire::Runtime::none;
  std::string path;
  std::string disk_folder;  // of a microVM: it stands in for its image's folder
  std::string stamp;        // changes when any of this does

  // A refusal has the cure.
  static Checked<GuestRuntime> find(Isolation tier, bool emulates, const std::string& image_store,
                                    const Image& image);
};

}  // namespace sandboxd::loader
