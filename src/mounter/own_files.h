#pragma once

#include "base/sys/fd.h"

namespace sandboxd {

struct OwnFiles {
  bool has_datasets = false, has_volumes = false;
  bool is_for_sandbox = false;  // there is no root to make that user's folders
};

// Puts what a cell needs besides its image in the working folder, which is to be the overlay's upper layer.
// These hide whatever the image has in their place, so no path of the image is ever looked at from outside.
// A snapshot has all but the mount points already, and may have changed them.
Result<> make_own_files(OwnFiles wanted, const Fd& newest_snapshot);

}  // namespace sandboxd
