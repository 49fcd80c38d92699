#pragma once

#include "base/sys/result.h"

namespace sandboxd {

struct OwnFiles {
  bool has_datasets = false;
  bool is_for_sandbox = false;    // there is no root to make that user's folders
  bool is_from_snapshot = false;  // it has all but the mount points, and may have changed them
};

// Puts what a cell needs besides its image in the working folder, which is to be the overlay's upper layer.
// These hide whatever the image has in their place, so no path of the image is ever looked at from outside.
Result<> make_own_files(OwnFiles wanted);

}  // namespace sandboxd
